"""Act on a run from outside: pause it, cancel it, or accept its work."""

import math
from contextlib import suppress
from pathlib import Path

from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import AccessError, CheckFailedError, InputError
from memory_pipeline.skills.stages import APPROVED
from memory_pipeline.skills.token_marks import Reach
from memory_pipeline.system.commands import Deadline, Stopped
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.workflow import events as e
from memory_pipeline.workflow import gates
from memory_pipeline.workflow.conducting import wind_up
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.preparing import SetupError
from memory_pipeline.workflow.repository import Git, GitError
from memory_pipeline.workflow.runs import Run
from memory_pipeline.workflow.verifying import distinct_commands, verify_apart

_OWNER_SECONDS = 60


def pause(run: Run) -> None:
    """Its owner lets the calls that are under way end, and begins nothing more."""
    with run.writing():
        if run.state.status == "running":
            run.record(e.RunPaused("Paused on request."))
        elif run.state.status != "paused":
            raise InputError(f"The run {run.name} has ended, as {run.state.status}.")


def mark_cancelled(run: Run, reason: str) -> None:
    with run.writing():
        if run.state.status == "done":
            raise InputError(f"The run {run.name} has ended, and cannot be cancelled.")
        if run.state.status != "cancelled":
            run.record(e.RunCancelled(reason))


def cancel(run: Run) -> None:
    """Its owner ends all work at once. A worktree that holds some work is kept."""
    mark_cancelled(run, "Cancelled on request.")
    # If the repository is gone, or the owner hangs, the run is cancelled all the same.
    with suppress(InputError), run.owned(_OWNER_SECONDS):
        wind_up(Engine(run))


def accept(run: Run, folder: Path, caller: Caller | None = None) -> str:
    """Bring the steps that are in review into the branch that is checked out, and name that.

    `folder` chooses among the repository's checkouts. Outside them, it is the run's own.
    """
    with run.owned():
        if run.state.reach and caller and Reach.of(caller):
            # What is on the user's branch counts as the user's own, and a setup runs it unconfined.
            raise AccessError(
                f"A token's Skill has worked on {run.name}, so only the owner can accept it."
            )
        engine, steps = Engine(run), run.state.at("review")
        if not (steps or run.state.at("done")):
            raise InputError(f"No step of the run {run.name} is in review.")
        target = _target(engine, folder)
        with suppress(Stopped), engine.working():
            if steps:
                engine.checkouts.move_branch()
            for step, side in ((step, side) for step in steps for side in ("enter", "exit")):
                if reason := gates.around_attempts(engine, step, f"review.{side}", again=True):
                    raise CheckFailedError(f"{step.step.id} is not accepted. {reason}")
            commit = _joined(engine, target.head())
            with run.writing():  # So that no cancellation comes between the two.
                if engine.is_halted():
                    raise Stopped
                if steps or commit != target.head():
                    _advance(target, commit)
                    run.record(e.RunAccepted(commit))
            for step in run.state.at("done"):
                if step in steps or gates.has_fired(engine, step, "done.enter"):
                    gates.around_attempts(engine, step, "done.enter")
    return target.branch() or "HEAD"


def _target(engine: Engine, folder: Path) -> Git:
    here, target = enclosing_repository(folder), engine.git
    if here and here.git_dir == target.git_dir and not here.top.is_relative_to(engine.run.home):
        target = Git(here.top)
    if target.branch().startswith("poimen/"):
        raise InputError(f"{target.branch()} is a run's own branch. Switch to yours first.")
    return target


def _joined(engine: Engine, ours: str) -> str:
    """If the user's branch has moved, its merge with the run's is verified first."""
    git, state, branch = engine.git, engine.state, engine.run.branch
    if not git.is_ancestor(state.started.base, ours):
        raise InputError(
            f"Your branch lacks the commit that the run began on, {state.started.base:.12}. "
            f"Switch to a branch that has it, or merge {branch} yourself."
        )
    merged = git.merge(ours, state.head, f"Merge branch '{branch}'\n")
    if not merged.commit:
        paths = ", ".join(merged.conflicts[:10])
        raise CheckFailedError(
            f"{branch} conflicts with your branch in {paths}. Merge it yourself."
        )
    if merged.commit not in (ours, state.head):
        _verify(engine, ours, merged.commit)
    return merged.commit


def _verify(engine: Engine, base: str, commit: str) -> None:
    state = engine.state
    of_steps = (check for one in state.at(*APPROVED) for check in one.step.verify)
    if not (commands := distinct_commands([*state.definition.verify, *of_steps])):
        return
    try:
        results = verify_apart(engine, commands, base, commit, Deadline(math.inf))
    except SetupError as error:
        raise CheckFailedError(str(error)) from error
    if failed := next((one for one in results if not one.passed), None):
        raise CheckFailedError(
            f"Your branch has moved, and merged with the run's it fails `{failed.name}`. "
            f"Nothing was changed. Merge {engine.run.branch} yourself."
        )


def _advance(target: Git, commit: str) -> None:
    try:
        target.advance(commit)
    except GitError as error:
        raise CheckFailedError(f"Your checkout is as it was, since {error}") from error
