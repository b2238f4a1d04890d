"""Did a run fail or pass? Behind a pipe or `|| true`, only its output can tell."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from memory_pipeline.memory.capture.invocations import Invocation
from memory_pipeline.signatures import Failure
from memory_pipeline.signatures.command_line_parser import SimpleCommand

if TYPE_CHECKING:
    from memory_pipeline.domain.capture_events import Verdict

# Ended by a hang-up, Ctrl-C, a closed pipe or a request to stop, as a shell or Python reports it.
_INTERRUPTED = (129, 130, 141, 143, -1, -2, -13, -15)
_GOOD_NEWS = r"(?im)\b(?:passed|passing|success\w*|succeeded|finished|built)\b|^ok\b|result: ok"
# A test run that passes may print the errors that its tests provoke.
_NO_FAILURES = r"(?im)\b0 fail(?:ed|ures?|ing)?\b|^=* ?\d+ passed(?!.*(?:failed|error))"
_SHORTEST_TAIL = 5


def verdict_on(line: Invocation, exit: int, failure: Failure, text: str | None) -> Verdict:
    if not line.steps or line.is_in_background or exit in _INTERRUPTED:
        return "unclear"
    if line.is_refused:
        return "failed" if exit else "unclear"
    if line.role == "look":  # Its status often means only that it found nothing.
        return "unclear" if exit else "passed"
    if not line.followers:
        return "passed" if exit == 0 else "failed" if failure.causes else "unclear"
    if failure.is_alarming():
        return "failed" if exit else "unclear"
    if exit:
        return "unclear"
    return "passed" if text is None or _shows_a_pass(line, text) else "unclear"


def may_have_failed(line: Invocation, exit: int, failure: Failure) -> bool:
    """Whether a run whose status was hidden has a plain error in its output."""
    is_alarming = line.role != "look" and not re.search(_NO_FAILURES, failure.text[-300:])
    shows_an_error = line.is_refused or (is_alarming and failure.shows_an_error())
    return exit == 0 and bool(line.followers) and shows_an_error


def _shows_a_pass(line: Invocation, text: str) -> bool:
    """With no error in sight, a pass needs all of the output, or good news at its end."""
    if any("$?" in word for follower in line.followers for word in follower.words):
        return re.findall(r"\d+", text)[-1:] == ["0"]
    cutters = [follower for follower in line.followers if _cuts(follower, text)]
    if any(follower.program == "head" for follower in cutters):
        return False
    return not (cutters or line.is_redirected) or bool(re.search(_GOOD_NEWS, text))


def _cuts(follower: SimpleCommand, text: str) -> bool:
    if not follower.after.startswith("|") or follower.after == "||":
        return False
    if follower.program not in ("head", "tail"):
        return follower.program not in ("cat", "tee", "sort", "uniq", "less", "more", "nl")
    number = re.search(r"\d+", " ".join(follower.words))
    limit = int(number[0]) if number else 10
    is_full = (len(text) if "-c" in " ".join(follower.words) else len(text.splitlines())) >= limit
    return is_full and (follower.program == "head" or limit < _SHORTEST_TAIL)
