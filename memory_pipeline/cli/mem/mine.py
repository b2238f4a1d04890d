"""`mem mine`: learn lessons from the histories that coding agents keep."""

from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.mem.lessons import describe_lessons
from memory_pipeline.cli.output import count, plain
from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations.histories import miner
from memory_pipeline.integrations.histories.miner import Mined

_MAX_LISTED = 5


@command(example="mem mine ~/.claude/projects ~/.codex/sessions")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
def mine(paths: tuple[str, ...], project: str | None) -> None:
    """Learn from the histories of coding agents.

    A PATH is a history file of Claude Code, Codex, Gemini CLI or OpenCode, or a folder of them.
    Each command counts for the project in whose folder it ran, unless --project is given. Messages
    are kept as evidence (level L0). Mining again adds only what is new.
    """
    with output.progress_bars():
        mined = miner.mine(paths, project)
    warn_of_problems(mined)
    if not mined.transcripts:
        raise InputError(
            "There is no transcript of Claude Code, Codex, Gemini CLI or OpenCode in "
            f"{', '.join(paths)}."
        )
    output.result(mined, lambda _: [*describe_counts(mined), *describe_top(mined)])


def warn_of_problems(mined: Mined) -> None:
    _warn_first_few([f"{file.path} {file.reason}." for file in mined.skipped], "Skipped")
    output.warn(f"{file.path}: {file.reason}." for file in mined.warnings)
    gone = mined.vanished
    notes = [f"{folder} is gone, so its steps went to project {gone[folder]}." for folder in gone]
    _warn_first_few(notes, "Note")
    output.warn(mined.degraded, "Degraded")


def describe_counts(mined: Mined) -> Iterator[str]:
    is_few = 0 < len(mined.projects) <= _MAX_LISTED
    projects = ", ".join(mined.projects) if is_few else count(len(mined.projects), "project")
    yield plain(
        f"Read {count(mined.transcripts, 'transcript')} into {projects}: "
        f"{count(mined.lessons, 'new lesson')}, {count(mined.evidence, 'new record')} of evidence."
    )
    yield (
        f"Of {count(mined.failures, 'failure')}, earlier advice would have answered "
        f"{mined.repeats:,}."
    )


def describe_top(mined: Mined) -> Iterator[str]:

    if mined.top:
        only_project = mined.projects[0] if len(mined.projects) == 1 else ""
        yield "\nThe mistakes that came most often (`mem lessons` has them all):"
        yield from describe_lessons(mined.top, only_project)


def _warn_first_few(messages: list[str], label: str) -> None:
    output.warn(messages[:_MAX_LISTED], label)
    if rest := messages[_MAX_LISTED:]:
        output.warn([f"and {len(rest):,} more, which `--json` lists."], label)
