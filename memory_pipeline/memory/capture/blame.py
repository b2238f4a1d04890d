"""Find the command of a chain or a pipeline that an output complains of."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from memory_pipeline.memory.capture.arguments import head_of, is_flag
from memory_pipeline.memory.capture.roles import role_of
from memory_pipeline.signatures import Failure, tool_of
from memory_pipeline.signatures.command_line_parser import SimpleCommand
from memory_pipeline.signatures.error_categories import UsageErrors, is_named

_OPENING_LINES = 3
_ALARM = r"(?im)^.{0,200}\b(?:error|fatal|failed)\b.{0,200}"


def refused_command(simples: Sequence[SimpleCommand], exit: int, output: str) -> int | None:
    """Return the place of the command that could not start, or that refused its arguments.

    With exit status 0 the output may be any file's text, so only a refusal at its start counts.
    """
    opening = "\n".join(output.split("\n", _OPENING_LINES)[:_OPENING_LINES])
    complaints = UsageErrors(output if exit else opening)
    scores = [_suspicion(simple, complaints) for simple in simples]
    return scores.index(max(scores)) if max(scores) >= (1 if exit else 2) else None


def failed_step(steps: Mapping[int, SimpleCommand], failure: Failure) -> int | None:
    """Return the place of the one step that an error names, by its words or else by its tool."""
    heads = {at: set(head_of(step.words)) for at, step in steps.items() if step.words}
    shared = Counter(word for head in heads.values() for word in head)
    alarms, tool = re.findall(_ALARM, failure.text), failure.tool()
    named = [
        at
        for at, head in heads.items()
        if any(shared[word] == 1 and is_named(word, alarms) for word in head)
    ]
    if len(named) != 1:
        named = [at for at in heads if tool and tool == tool_of(" ".join(steps[at].words[:4]))]
    return named[0] if len(named) == 1 else None


def _suspicion(simple: SimpleCommand, complaints: UsageErrors) -> int:
    typed = [word.value for word in simple.typed[len(simple.variables) :]]
    if not typed:
        return 0
    program, *subcommands = head_of(typed)
    flags = [
        word for pair in pairwise(["", *typed]) if any(map(is_flag, pair)) for word in pair[1:]
    ]
    is_sure = (
        complaints.cannot_run(typed[-1] if program == "cd" else program)
        or any(map(complaints.cannot_expand, typed))
        or any(map(complaints.mangled_in, typed))
        or any(map(complaints.rejects, (*subcommands, *flags)))
    )
    has_spoken = program in complaints.speakers or complaints.shows_usage_of(program)
    # A look that finds nothing fails quietly, and one whose service is away says so.
    is_away = complaints.is_out_of_order and subcommands and role_of(simple) == "look"
    return 2 * is_sure + bool(has_spoken or is_away)
