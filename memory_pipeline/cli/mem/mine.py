"""`mem mine`."""

from collections.abc import Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.mem.lessons import describe_lessons
from memory_pipeline.cli.output import count, plain
from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations.histories import miner
from memory_pipeline.integrations.histories.miner import Mined

_MOST_NAMED = 5


@command(example="mem mine ~/.claude/projects ~/.codex/sessions")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
def mine(paths: tuple[str, ...], project: str | None) -> None:
    """Learn from the histories of Claude Code, Codex, Gemini CLI and OpenCode.

    What was said is kept as evidence (L0). Mining again adds only what is new.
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
    _warn([f"{file.path} {file.reason}." for file in mined.skipped], "Skipped")
    output.warn(f"{file.path}: {file.reason}." for file in mined.warnings)
    gone = mined.vanished.items()
    _warn([f"{folder} is gone, so its steps went to project {to}." for folder, to in gone], "Note")
    output.warn(mined.degraded, "Degraded")


def describe_counts(mined: Mined) -> Iterator[str]:
    is_few = 0 < len(mined.projects) <= _MOST_NAMED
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


def _warn(messages: list[str], label: str) -> None:
    output.warn(messages[:_MOST_NAMED], label)
    if rest := messages[_MOST_NAMED:]:
        output.warn([f"and {len(rest):,} more, which `--json` lists."], label)
