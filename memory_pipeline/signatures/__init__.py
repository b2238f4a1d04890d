"""Recognise a failure: condense > clean > rank lines > find the root causes > mask > hash."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import IO, NamedTuple

from memory_pipeline.domain.errors import InputError
from memory_pipeline.domain.signature_rules import Cause, Rule
from memory_pipeline.redaction import masking
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.signatures.command_line_parser import parse_command_line, without_launcher
from memory_pipeline.signatures.condenser import condense
from memory_pipeline.signatures.excerpts import excerpt
from memory_pipeline.signatures.line_ranking import LineRank, read_lines, reports_failure
from memory_pipeline.signatures.output_cleanup import clean_output, plain_lines
from memory_pipeline.signatures.root_causes import root_causes
from memory_pipeline.signatures.tool_rules import RULES, WRAPPERS, rules_for, tool_named

VERSION = 3
"""Raise this when a lesson may get other causes or another kind: each index then signs it again."""

EXCERPT = 2000
_SUMMARY, _SUMMARISED = 400, 4
_EVIDENCE = (8000, 64_000)

Output = str | bytes | IO[bytes]


class Signature(NamedTuple):
    signature: str
    family: str
    tool: str | None
    summary: str
    excerpt: str


class Failure:
    """One output, read under one set of rules. `causes` is empty if there is nothing to sign."""

    def __init__(self, text: str, rules: Sequence[Rule] = RULES) -> None:
        """`text` comes from `read_output`, or is the evidence of an earlier failure."""
        self.text, self._rules = text, rules
        texts = plain_lines(text)
        self._at_hand = rules_for("\n".join(["", *texts, ""]), rules)
        self._lines = read_lines(texts, self._at_hand)
        found = root_causes(self._lines, self._at_hand) if any(map(str.isalnum, text)) else []
        self._places = [cause.line for cause in found]
        self.causes = tuple(
            Cause(digest([one.key]), digest([one.family]), one.summary[:_SUMMARY], one.vague)
            for one in found
        )

    def signed(self, tool: str | None = None) -> Signature:
        return Signature(
            signature=signature_of(self.causes),
            family=digest(cause.family for cause in self.causes),
            tool=self.tool(tool),
            summary=summary_of(self.causes),
            excerpt=excerpt(self._lines, self._places, EXCERPT),
        )

    def tool(self, given: str | None = None) -> str | None:
        """The tool that was named, else the one whose marks the output has."""
        if given and (named := tool_of(given, self._rules)):
            return named
        return next((rule.tool for rule in self._at_hand if rule.marks), None)

    def tool_behind(self, program: str) -> str | None:
        """The tool that a program is or, for `make` and its like, the one in the output."""
        named = tool_named(program, self._rules)
        is_known = any(rule.tool == named for rule in self._rules)
        return named if is_known and named not in WRAPPERS else self.tool() or named

    def evidence(self) -> str:
        """Enough of the output to sign it again."""
        keys = {cause.key for cause in self.causes}
        for limit in _EVIDENCE:
            part = (
                self.text if len(self.text) <= limit else excerpt(self._lines, self._places, limit)
            )
            if (
                part is self.text
                or {cause.key for cause in Failure(part, self._rules).causes} == keys
            ):
                break
        return part

    def shows_an_error(self) -> bool:
        """Whether a line is plainly an error, and names something."""
        causes = zip(self.causes, self._places, strict=True)
        return any(
            not cause.vague and self._lines[at].rank >= LineRank.ERROR for cause, at in causes
        )

    def is_alarming(self) -> bool:
        """Whether the output shows a failure, for when the exit status cannot be trusted."""
        return any(line.rank >= LineRank.COMPLAINT or reports_failure(line) for line in self._lines)


def signature(output: str | bytes, tool: str | None = None) -> Signature | None:
    """Sign a failed command's output by the built-in rules. `None` if there is nothing to sign."""
    failure = Failure(read_output(output))
    return failure.signed(tool) if failure.causes else None


def read_output(output: Output) -> str:
    """Output of any size and encoding as bounded text, without colour or secrets."""
    if not isinstance(output, str | bytes) and not hasattr(output, "read"):
        raise InputError(f"A command's output is text or bytes, not {type(output).__name__}.")
    with masking(known_secrets()):
        return clean_output(condense(output))


def tool_of(given: str, rules: Sequence[Rule] = RULES) -> str | None:
    """The usual name of a tool, also from a command: `python3 -m pytest` is `pytest`."""
    if not isinstance(given, str):
        raise InputError(f"A tool's name is a string, not {type(given).__name__}.")
    programs = (
        without_launcher(simple.words) for simple in parse_command_line(clean_output(given[:1000]))
    )
    return next((tool_named(words[0], rules)[:60] for words in programs if words), None) or None


def signature_of(causes: Iterable[Cause]) -> str:
    return digest(cause.key for cause in causes)


def summary_of(causes: Sequence[Cause]) -> str:
    """One line, shared between the first few causes."""
    shown = [cause.summary for cause in causes[:_SUMMARISED]]
    while sum(map(len, shown)) > _SUMMARY and len(shown) > 1:
        longest = shown.index(max(shown, key=len))
        shown[longest] = f"{shown[longest][:-13]}..."
    more = len(causes) - len(shown)
    return "; ".join(shown) + (f" (and {more} more)" if more else "")


def digest(parts: Iterable[str]) -> str:
    return sha256("\n".join(sorted(set(parts))).encode()).hexdigest()[:16]


def nothing_to_sign_error() -> InputError:
    return InputError(
        "There is nothing to sign: the output has no text. Errors often go to stderr; try `2>&1`."
    )
