"""`poimen quickstart`."""

import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import click

from memory_pipeline.cli import flows, learn, output, query, stories
from memory_pipeline.cli.app import command
from memory_pipeline.cli.output import styled
from memory_pipeline.cli.upkeep import describe_rebuilt
from memory_pipeline.config.locations import project_root
from memory_pipeline.domain.errors import CheckFailedError, InputError
from memory_pipeline.memory.facade import Memory, open_store

_STARTER_QUESTION = "my server says the address is already in use after a restart"


@command(example="poimen quickstart ~/notes")
@click.argument("folder", required=False)
def quickstart(folder: str | None, project: str | None) -> int:
    """Watch a mistake be stopped; learn FOLDER or the starter notes, search, rebuild, and exit."""
    flows.require_own_home()
    notes = folder or str(project_root() / "data" / "knowledge")
    with Memory(project=project) as memory:
        question = _question_about(notes, memory.project) if folder else _STARTER_QUESTION
        _step("1. Mining a sample history, in a scratch home")
        warned = stories.stop_a_mistake(_show)

        _step("2. Carrying a fix from one repository to another")
        recalled = stories.carry_a_fix(_show)

        _step("3. Starting a Prefect server")
        with flows.prefect_server():
            _step(f"4. Learning {notes} with the ingest flow")
            with output.progress_bars():
                learned = flows.run_ingest(memory.project, [notes])
            learn.warn_of(learned)
            _show(learn.describe(learned))

            _step(f"5. Searching for {question!r}")
            hits = memory.query(question, limit=3)
            _show(query.describe(hits, memory.project))

            _step("6. Rebuilding the index from the log with the rebuild flow")
            with output.progress_bars():
                rebuilt = flows.run_rebuild(memory.project)
            _show(describe_rebuilt(rebuilt))
    _step("Try next")
    _show(_next_steps(question, project, starter_notes=None if folder else notes))
    done = {"learn": learned, "query": question, "results": hits.results, "rebuild": rebuilt}
    output.result({**warned, "recalled": recalled, **done}, lambda _: ())
    return 0 if rebuilt.parity.ok else CheckFailedError.exit_status


def _question_about(folder: str, project: str) -> str:
    """Something that the user's own notes can answer: the first title in them."""
    from memory_pipeline.memory.ingest.discovery import discover
    from memory_pipeline.memory.ingest.pipeline import read_files
    from memory_pipeline.memory.ingest.roots import parse_roots

    with closing(open_store(project=project)) as store:
        survey = discover(store, parse_roots([folder], None, None), touch=False)
        for reading in read_files(store, survey, afresh=True):
            for place in reading.draft.document.occurrences() if reading.draft else ():
                return place.title
    raise InputError(f"There are no Markdown or text notes in {folder}.")


def _next_steps(question: str, project: str | None, starter_notes: str | None) -> list[str]:
    option = f" --project {project}" if project else ""
    steps = {
        f"{_program('mem')} setup": "Put it in your agents, and mine their histories:",
        f"{_program('mem')} run{option} -- make test": "Let it watch your own commands:",
        f"{_program('mem')} query {shlex.quote(question)}{option}": "Search:",
        f"{_program('mem')} learn path/to/your/notes{option}": "Learn more notes:",
        f"{_program('mem')} add 'Port 8080 is taken in CI; use 8081.'{option}": "Remember a fact:",
        f"{_program('poimen')} up": "See the runs in Prefect's UI, and reindex nightly:",
    }
    if starter_notes:
        unlearn = f"{_program('mem')} unlearn {shlex.quote(starter_notes)}{option}"
        steps[unlearn] = "Take the starter notes out again:"
    return [line for step, why in steps.items() for line in (why, f"  {styled(step, fg='cyan')}")]


def _program(name: str) -> str:
    """How to call a command from here: its environment need not be activated."""
    script = Path(sys.executable).with_name(name)
    if shutil.which(name) or not script.exists():
        return name
    is_below = script.parent.parent.is_relative_to(Path.cwd())
    return shlex.quote(str(script.relative_to(Path.cwd()) if is_below else script))


def _step(title: str) -> None:
    output.say(f"\n{styled(title, bold=True)}")


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        output.say(f"   {line}".rstrip())
