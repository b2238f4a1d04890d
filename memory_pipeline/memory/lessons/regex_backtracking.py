"""Detect regular expressions that backtrack catastrophically, before they can stall a server.

Each repetition in a pattern is fed a full line of matching text, followed by a character that does
not match. This file runs as a script to do so, since only a process's main thread can interrupt a
search.
"""

import json
import re
import signal
import string
import subprocess
import sys
from collections.abc import Iterator, Sequence
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

_CPU_SECONDS = 0.25
_CHARACTERS = f"a0 {string.printable}é日"
_MISMATCHES = ("\1", "\1a", "!")


def first_slow_pattern(patterns: Sequence[str], line_length: int) -> str | None:
    """Return the first pattern that exceeds the CPU limit on a nearly matching line, if any."""
    if not patterns:
        return None
    command = [sys.executable, "-I", __file__, str(line_length)]
    done = subprocess.run(command, input=json.dumps(patterns), capture_output=True, text=True)
    started = done.stdout.split()
    return patterns[int(started[-1])] if done.returncode == -signal.SIGVTALRM else None


def _try_each(patterns: Sequence[str], line_length: int) -> None:
    for number, pattern in enumerate(patterns):
        print(number, flush=True)
        compiled = re.compile(pattern)
        for lead, pump in dict.fromkeys(_pumps(_parser.parse(pattern), "")):
            for mismatch in _MISMATCHES:
                signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
                compiled.search((lead + pump * line_length)[: line_length - 2] + mismatch)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _pumps(pattern: Any, lead: str) -> Iterator[tuple[str, str]]:
    """Yield, for each repetition in a pattern, a text that leads up to it and a text it repeats."""
    for node in pattern:
        for part in _parts(node):
            if node[0] in (_parser.MAX_REPEAT, _parser.MIN_REPEAT):
                yield lead, _sample(part, least=1)
                yield lead, _sample(part, least=0)
            yield from _pumps(part, lead)
        lead += _sample(_parser.SubPattern(pattern.state, [node]), least=0)


def _parts(node: Any) -> list[Any]:
    kind, value = node
    held = value[1] if kind is _parser.BRANCH else value if isinstance(value, tuple) else [value]
    return [part for part in held if isinstance(part, _parser.SubPattern)]


def _sample(pattern: Any, *, least: int) -> str:
    """Return a short text that matches a pattern, with each optional piece `least` times."""
    pieces = []
    for node in pattern:
        kind, value = node
        if kind is _parser.LITERAL:
            pieces.append(chr(value))
        elif kind in (_parser.IN, _parser.ANY, _parser.NOT_LITERAL):
            compiled = _compiler.compile(_parser.SubPattern(pattern.state, [node]))
            pieces.append(next(filter(compiled.match, _CHARACTERS), ""))
        elif kind not in (_parser.ASSERT, _parser.ASSERT_NOT) and (parts := _parts(node)):
            times = min(max(value[0], least), 100) if "REPEAT" in str(kind) else 1
            pieces.append(_sample(parts[0], least=least) * times)
    return "".join(pieces)[:1000]


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    _try_each(json.load(sys.stdin), int(sys.argv[1]))
