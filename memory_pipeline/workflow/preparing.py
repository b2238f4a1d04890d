"""Make a worktree ready for work: restore its files, and run the workflow's setup in it."""

from functools import partial
from typing import IO

from memory_pipeline.agents.sandbox import Sandbox
from memory_pipeline.agents.shell import Ran, Shell, shell_argv
from memory_pipeline.commands import Deadline
from memory_pipeline.errors import PoimenError
from memory_pipeline.memory.lessons.wording import advice
from memory_pipeline.records.text import valid
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.events import Checkpointed
from memory_pipeline.workflow.worktrees import Worktree


class SetupError(PoimenError):
    """A worktree could not be prepared."""


def prepare(engine: Engine, saved: Checkpointed, base: str) -> Worktree:
    """A worktree as it was saved, in which the setup has succeeded on the commit `base`."""
    return engine.checkouts.prepare(saved, base, partial(_set_up, engine))


def run_unwatched(engine: Engine, shell: Shell, line: str, deadline: Deadline, folder: str) -> Ran:
    """Memory does not watch these: it learns from a candidate only once that is approved."""

    def keep(kind: str, content: IO[bytes]) -> str:
        return engine.run.blobs.put(f"{folder}/{kind}", content)

    return shell.start(shell_argv(line), deadline, keep)


def last_words(engine: Engine, output: str) -> str:
    """The end of an output, and its known fix, for a message."""
    fixes = (line for one in engine.recall.fixes(output)[:1] for line in advice(one, brief=True))
    return valid("\n".join([*output.strip()[-600:].splitlines()[-5:], *fixes]))


def _set_up(engine: Engine, worktree: Worktree) -> None:
    """The setup is the workflow's own, and needs the network, so it is not sandboxed."""
    shell = engine.shell(worktree)._replace(sandbox=Sandbox())
    folder = f"{worktree.path.name}/setup".replace("+", "/")
    for one in engine.state.definition.setup:
        deadline = Deadline(one.timeout_seconds, engine.stop)
        ran = run_unwatched(engine, shell, one.run, deadline, folder)
        if ran.status != 0:
            ending, said = ran.ending(deadline.seconds), last_words(engine, ran.condensed)
            raise SetupError(f"The setup `{one.run}` failed. {ending} {said}")
