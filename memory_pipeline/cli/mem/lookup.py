"""`mem lookup`, `mem teach`, `mem sig` and `mem rules`: find or store the fix for a failure."""

import json
from collections.abc import Iterable, Iterator

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command, flag, option
from memory_pipeline.cli.inputs import open_command_output
from memory_pipeline.cli.output import plain, styled
from memory_pipeline.domain.errors import CheckFailedError
from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.formatting import format_match, mark_lines
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.signatures.failure import Signature, nothing_to_sign_error

tool_option = option("--tool", "The tool that failed. Default: detected from its output.")
file_option = option("--file PATH", "A file with the failed command's output. Default: stdin.")


@command(example="mem lookup --floor 0.7 < failure.log")
@tool_option
@file_option
@option("--floor", "The minimum confidence. Only an exact match can exceed 0.7.", type=float)
@flag("--similar", "If no signature matches, search the lessons by meaning.")
def lookup(
    tool: str | None, file: str | None, floor: float | None, similar: bool, project: str | None
) -> int:
    """Find the fix for a failure.

    The failure is given by the failed command's output, in --file or on stdin. With --tool and no
    output, this lists that tool's proven lessons. Exits 1 if there is no fix.
    """
    with (
        Memory(project=project) as memory,
        open_command_output(file, wait_for_stdin=not tool) as stream,
    ):
        is_listing = stream is None and tool
        failure = None if is_listing else stream or ""
        matches = memory.lookup(failure, tool=tool, floor=floor, similar=similar)
    output.warn(matches.degraded, "Degraded")
    if not (matches.signature or is_listing):
        output.note(str(nothing_to_sign_error()))
    elif not matches:
        message = output.nothing_found(memory.project, memory.projects(), "No known fix")
        output.note(*mark_lines([message]))
    answer = {name: getattr(matches, name) for name in ("signature", "matches", "degraded")}
    output.result(answer, lambda _: describe_matches(matches, memory.project))
    return 0 if matches else CheckFailedError.exit_status


@command(example='mem teach --fix "pip install pyyaml" --file failure.log')
@option("--fix TEXT", "What makes the error go away.", required=True)
@tool_option
@file_option
def teach(fix: str, tool: str | None, file: str | None, project: str | None) -> None:
    """Store the fix for a failure.

    The failure is given by the failed command's output, in --file or on stdin.
    """
    with Memory(project=project) as memory, open_command_output(file) as stream:
        taught = memory.teach(stream or "", fix=fix, tool=tool)
    output.warn(taught.warnings)
    line = plain(f"Lesson {taught.id} of {memory.project}: {taught.summary}")
    output.result(taught, lambda _: [line])


@command(example="mem sig --file build.log")
@tool_option
@file_option
def sig(tool: str | None, file: str | None, project: str | None) -> None:
    """Show the signature of a failure.

    The signature identifies the failure's root cause, and ignores what changes from run to run.
    """
    with Memory(project=project) as memory, open_command_output(file) as stream:
        signed = memory.signature(stream, tool=tool) if stream else None
    if signed is None:
        raise nothing_to_sign_error()
    output.result(signed._asdict(), lambda _: _describe_signature(signed))


@command(example="mem rules poimen-rules.toml")
@click.argument("file", required=False)
def rules(file: str | None, project: str | None) -> None:
    """Show or replace this project's own signature rules.

    With FILE, the rules in that TOML file replace the project's.
    """
    with Memory(project=project) as memory:
        project_rules = memory.rules(file)
    if not project_rules:
        output.note(f"Project {memory.project} has no rules of its own.")
    answer = {"rules": [rule._asdict() for rule in project_rules]}
    output.result(answer, lambda _: _describe_rules(project_rules))


def describe_matches(matches: Iterable[Match], project: str) -> Iterator[str]:
    for match in matches:
        evidence = f"Evidence: mem show {match.id} --project {match.project}"
        yield from map(plain, mark_lines([*format_match(match, project=project), evidence]))


def _describe_signature(signed: Signature) -> Iterator[str]:
    for name in ("signature", "family", "tool", "summary"):
        yield f"{styled(f'{name:10}', bold=True)}{plain(getattr(signed, name) or 'unknown')}"
    yield f"\n{plain(signed.excerpt)}"


def _describe_rules(project_rules: Iterable[Rule]) -> Iterator[str]:
    for rule in project_rules:
        yield plain(f"[{json.dumps(rule.tool, ensure_ascii=False)}]")
        for key in rule._fields[1:]:
            if values := getattr(rule, key):
                yield plain(f"{key} = {json.dumps(values, ensure_ascii=False)}")
