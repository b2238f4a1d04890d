"""`mem lessons`, `mem promote` and `mem report`: review lessons and what they achieved."""

from collections.abc import Iterable, Iterator
from textwrap import shorten

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, flag, option
from memory_pipeline.cli.output import count, plain, styled
from memory_pipeline.domain.lessons import KINDS
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import ListedLesson, Report

_NO_REPEAT = "\nNo mistake has repeated in watched commands. Mined ones are in `mem lessons`."


@command(example="mem lessons --kind correction")
@option("--kind", "List only lessons of this kind.", type=click.Choice(KINDS, case_sensitive=False))
@flag("--all", "Include lessons of the kind `work`, and stale or retired ones.", "everything")
def lessons(kind: str | None, everything: bool, project: str | None) -> None:
    """List the lessons that apply here, most often needed first."""
    with Memory(project=project) as memory:
        listed = memory.lessons(kind=kind, all=everything)
    if not listed.lessons:
        wanted = "such lessons" if kind else "lessons" if everything else "advice"
        output.note(f"Project {memory.project} has no {wanted} yet.")
    output.result(listed, lambda _: describe_lessons(listed.lessons, memory.project))


@command(example="mem promote 7fa2ee61")
@click.argument("id")
@flag("--undo", "Undo the lesson's promotion.")
def promote(id: str, undo: bool, project: str | None) -> None:
    """Make a lesson apply in all of your projects.

    ID is the lesson's id, as `mem lessons` shows it.
    """
    with Memory(project=project) as memory:
        lesson = memory.promote(id, undo=undo)
    reach = "all of your projects" if lesson.scope == "global" else f"project {lesson.project} only"
    output.result(lesson, lambda _: [f"Lesson {lesson.id} applies in {reach}."])
    if undo and lesson.scope == "global":
        output.note("It is not promoted, but is about a tool or the machine, or is in `global`.")


@command(example="mem report --since 7d")
@option("--since WHEN", "Count only from a date, or over the last span such as 12h, 7d or 4w.")
def report(since: str | None, project: str | None) -> None:
    """Show what memory did, and which mistakes still repeat.

    It counts only what happened on this machine.
    """
    with Memory(project=project) as memory:
        output.result(memory.report(since=since), _describe_report)


def describe_lessons(listed: Iterable[ListedLesson], project: str) -> Iterator[str]:
    for lesson in listed:
        facts = [
            f"seen in {count(lesson.seen, 'conversation')}",
            f"worked {lesson.worked}",
            f"failed {lesson.failed}",
            f"confidence {lesson.confidence:.2f}",
            f"from project {lesson.project}" if lesson.project != project else "",
            "for all projects" if lesson.scope == "global" and lesson.project == project else "",
            "stale" if lesson.stale else "",
            "retired" if lesson.retired else "",
            lesson.harm,
        ]
        title = styled(f"{lesson.id}  {lesson.kind}", bold=True)
        yield f"{title}  {', '.join(filter(None, facts))}"
        yield plain(f"  {_shorten(lesson.summary)}")
        yield plain(f"  {'then' if lesson.kind == 'work' else '->'} {_shorten(lesson.fix)}")


def _describe_report(done: Report) -> Iterator[str]:
    yield from [f"Since {done.since}"] if done.since else []
    yield f"Warnings given  {done.warnings:,}, in {count(done.briefs, 'brief')}"
    yield f"Commands held   {done.held:,}"
    yield f"Fixes shown     for {done.shown:,} of {count(done.failures, 'failure')}"
    yield f"Fixes applied   {done.applied:,}, of which {done.worked:,} worked"
    yield styled("\nStill repeating", bold=True) if done.repeating else _NO_REPEAT
    for error in done.repeating:
        advice = f"lesson {error.lesson}" if error.lesson else "no advice yet"
        seen = count(error.conversations, "conversation")
        yield plain(f"  {seen}, {advice}: {_shorten(error.summary)}")
        yield plain(f"    $ {_shorten(error.command)}")


def _shorten(text: str) -> str:
    return shorten(text, 200, placeholder=" ...")
