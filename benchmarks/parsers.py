"""How each parser's CPU time grows when a hostile input gets eight times as long.

A ratio of 8 is linear, and 64 is quadratic. The shapes are in `parsers.toml`.
"""

import re
import signal
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from random import Random
from typing import NamedTuple

import click
from msgspec import Struct, convert

from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.memory.capture.command_line import analyze_command_line
from memory_pipeline.memory.lessons.correction_matching import parts_of
from memory_pipeline.redaction import redact
from memory_pipeline.signatures import signature
from memory_pipeline.signatures.command_line_parser import parse_command_line
from memory_pipeline.skills.importer import parse_instruction_file
from memory_pipeline.skills.skill_file import parse_skill
from memory_pipeline.sources.chunker import ChunkLimits, estimate_tokens
from memory_pipeline.sources.documents import SourceFile, draft_file
from memory_pipeline.sources.file_content import FileContent
from memory_pipeline.sources.file_types import READERS
from memory_pipeline.sources.locations import STDIN, virtual_location
from memory_pipeline.sources.readers import FileType, UnreadableError
from memory_pipeline.system.yaml_files import YamlDocument
from memory_pipeline.workflow.definition.board import INDEX, read_board
from memory_pipeline.workflow.definition.loader import canonical

FACTOR = 8
TOO_STEEP = 16
TIMEOUT_SECONDS = 5
NOISE_SECONDS = 0.002
"""Shorter times are rounded up to this, so that no ratio divides two tiny numbers."""
REFUSALS = (InputError, UnreadableError)

Parser = Callable[[str], object]


class Family(Struct):
    """The inputs of one parser."""

    frames: list[str]
    words: list[str]
    shapes: list[str]
    longest_line: int = 0
    """If the parser cuts its lines, growth up to this length is measured too."""

    def listed(self) -> Iterator[str]:
        yield from self.shapes
        yield from (frame.replace("…", f"«{word}»") for frame in self.frames for word in self.words)

    def at_random(self, rng: Random) -> str:
        lead, run, middle, other, tail = (
            "".join(rng.choices(self.words, k=rng.randint(least, 3))) for least in (0, 1, 0, 1, 0)
        )
        second = f"{middle}«{other}»" * rng.randint(0, 1)
        return rng.choice(self.frames).replace("…", f"{lead}«{run}»{second}{tail}")


class Growth(NamedTuple):
    ratio: float
    seconds: float
    shape: str
    size: int


def learn(kind: FileType, text: str) -> object:
    """Read, redact and chunk."""
    file = SourceFile(virtual_location(f"{STDIN}note"), kind, None, 2000)
    limits = partial(ChunkLimits, tokens=254, count_tokens=estimate_tokens)
    return list(draft_file(file, FileContent(text, []), lambda _: None, limits))


def board(text: str) -> object:
    """Parse a text as a task board. Whatever follows a form feed is the file of task T1."""
    with tempfile.TemporaryDirectory() as top:
        (index := Path(top, INDEX)).parent.mkdir()
        for path, part in zip((index, index.with_name("T1.md")), text.split("\f"), strict=False):
            path.write_text(part, "utf-8")
        return read_board(Path(top))


def hook_payload(text: str) -> object:
    """Parse a text as each agent's hook payload: as a command's output, and as a patch."""
    make, patch = {"command": "make"}, {"command": f"*** Begin Patch\n{text}"}
    uses: list[tuple[str, str, str, object, dict[str, object]]] = [
        ("claude", "PostToolUseFailure", "Bash", make, {"error": text}),
        ("codex", "PostToolUse", "Bash", make, {"tool_response": text}),
        ("codex", "PostToolUse", "apply_patch", patch, {}),
        ("cursor", "postToolUse", "Shell", make, {"tool_output": text}),
        (
            "gemini",
            "AfterTool",
            "run_shell_command",
            make,
            {"tool_response": {"llmContent": f"Output: {text}"}},
        ),
    ]
    return [
        AGENTS[agent].read(
            JsonFields(
                {"hook_event_name": event, "tool_name": tool, "tool_input": tool_input, **result}
            )
        )
        for agent, event, tool, tool_input, result in uses
    ]


def read_command(text: str) -> object:
    parse_command_line.cache_clear()
    return analyze_command_line(text), parts_of(text, "/", "/")


PARSERS: dict[str, Parser] = {
    **{kind: partial(learn, kind) for kind in READERS},
    "redaction": redact,
    "signature": signature,
    "command": read_command,
    "payload": hook_payload,
    "workflow": lambda text: canonical(YamlDocument.parse("workflow.yaml", text), Path("/nowhere")),
    "board": board,
    "skill": partial(parse_skill, "skill.md"),
    "import": partial(parse_instruction_file, PurePosixPath("rule.mdc")),
}
FAMILIES = convert(
    tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")), dict[str, Family]
)


def grown(shape: str, size: int) -> str:
    """Expand a shape to about `size` characters, repeating each `«run»` equally often."""
    times = size // sum(len(unit) + 3 * unit.count("§") for unit in re.findall("«([^»]*)»", shape))

    def run(unit: re.Match[str]) -> str:
        return "".join(
            unit[1].replace("§+", f"{n + 1:04}").replace("§", f"{n:04}") for n in range(times)
        )

    return re.sub("«([^»]*)»", run, shape)


def seconds(parser: Parser, text: str) -> float:
    """Return a parser's CPU time, by the thread's clock: a timer makes the process's coarse."""
    start = time.thread_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_SECONDS)
    try:
        with suppress(TimeoutError, *REFUSALS):
            parser(text)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.thread_time() - start


def growth(parser: Parser, shape: str, size: int) -> Growth:
    """Measure how a parser's time grows on one shape.

    A steep ratio is measured up to three times, and the shortest times count. If those are too
    short to trust, it is measured again on longer inputs.
    """
    texts = grown(shape, size), grown(shape, size * FACTOR)
    small = large = float("inf")
    for _ in range(3):
        small, large = min(small, seconds(parser, texts[0])), min(large, seconds(parser, texts[1]))
        ratio = large / max(small, NOISE_SECONDS)
        if large >= TIMEOUT_SECONDS:
            return Growth(float("inf"), large, shape, size)
        if not FACTOR * 1.25 < ratio < FACTOR * 4:
            break
    if small < NOISE_SECONDS < large and large / small > TOO_STEEP:
        return growth(parser, shape, size * 2)
    return Growth(ratio, large, shape, size)


def _give_up(number: int, frame: object) -> None:
    raise TimeoutError


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(PARSERS)))
@click.option("--size", default=2400, show_default=True, help="The shorter input's characters.")
@click.option("--random", "tries", default=0, help="Try so many random shapes, not the listed.")
@click.option("--seed", default=0)
def main(names: tuple[str, ...], size: int, tries: int, seed: int) -> None:
    signal.signal(signal.SIGVTALRM, _give_up)
    rng, is_steep = Random(seed), False
    print(f"From {size:,} to {size * FACTOR:,} characters:")
    for name in names or PARSERS:
        family, parser = FAMILIES[name], PARSERS[name]
        shapes = [family.at_random(rng) for _ in range(tries)] or list(family.listed())
        sizes = {size, family.longest_line // FACTOR or size}
        seconds(parser, grown(shapes[0], size))  # Warm up: lazy loading would hide growth.
        found = [growth(parser, shape, length) for length in sizes for shape in shapes]
        print(
            f"{name}: {len(shapes)} shapes, steepest ratio {max(found).ratio:.1f}, "
            f"slowest {max(result.seconds for result in found) * 1000:.0f} ms",
            flush=True,
        )
        for ratio, taken, shape, length in (result for result in found if result.ratio > TOO_STEEP):
            is_steep = True
            print(f"  {ratio:.0f} times from {length}, {taken:.2f} s: {shape!r}")
    raise SystemExit(is_steep)


if __name__ == "__main__":
    main()
