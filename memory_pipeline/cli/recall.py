"""What `mem lookup` does. Agents call it after every failure, so it can start without click."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from memory_pipeline.cli import output
from memory_pipeline.cli.given import given_output
from memory_pipeline.errors import CheckFailedError
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.lessons.results import Match
from memory_pipeline.memory.lessons.wording import advice, marked
from memory_pipeline.signatures import nothing_to_sign


def plain_options(arguments: Sequence[str]) -> dict[str, Any] | None:
    """The options of an ordinary call. Anything else, such as a mistake, is left to click."""
    options: dict[str, Any] = {}
    words = iter(arguments)
    for word in words:
        name = word.removeprefix("--")
        if word in ("--json", "--similar"):
            options[name] = True
        elif word in ("--tool", "--file", "--project", "--floor") and (value := next(words, "")):
            options[name] = value
        else:
            return None
    try:
        return options | {"floor": float(options["floor"])} if "floor" in options else options
    except ValueError:
        return None


def recall(
    tool: str | None = None,
    file: str | None = None,
    floor: float | None = None,
    similar: bool = False,
    project: str | None = None,
) -> int:
    with Memory(project=project) as memory, given_output(file, patient=not tool) as given:
        is_listing = given is None and tool
        failure = None if is_listing else given or ""
        matches = memory.lookup(failure, tool=tool, floor=floor, similar=similar)
    output.warn(matches.degraded, "Degraded")
    if not (matches.signature or is_listing):
        output.note(str(nothing_to_sign()))
    elif not matches:
        output.note(
            *marked([output.nothing_found(memory.project, memory.projects(), "No known fix")])
        )
    answer = {name: getattr(matches, name) for name in ("signature", "matches", "degraded")}
    output.result(answer, lambda _: describe(matches, memory.project))
    return 0 if matches else CheckFailedError.exit_status


def describe(matches: Iterable[Match], project: str) -> Iterator[str]:
    for match in matches:
        lines = [
            *advice(match, project=project),
            f"Evidence: mem show {match.id} --project {match.project}",
        ]
        yield from map(output.plain, marked(lines))
