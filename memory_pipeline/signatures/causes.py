"""Reduce each error to what decides its fix."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.domain.rules import Rule
from memory_pipeline.signatures import masks
from memory_pipeline.signatures.failed_tests import ASSERTION
from memory_pipeline.signatures.findings import Finding, find
from memory_pipeline.signatures.lines import Line
from memory_pipeline.signatures.rule_patterns import RulePattern, rule_pattern

_TELLING_LENGTH = 25
_BARE_ASSERTION = r"[\w.]*Assertion(?:Failed)?Error:?|assert (?:False|0)"
# With no code to go by, these could have come from any line of any program.
_ANYWHERE = (
    r"(?:^[\w.$]*(?:Error|Exception):?|'NoneType' object is not \w+"
    r"|on a `None` value|nil pointer dereference)\s*$"
)


class Found(NamedTuple):
    """One root cause, before its keys are hashed."""

    key: str
    family: str
    summary: str
    line: int
    vague: bool


def root_causes(lines: Sequence[Line], rules: Sequence[Rule]) -> list[Found]:
    """Each distinct cause once, in the order of the output. A vague one only if it is alone."""
    volatile = [rule_pattern(pattern) for rule in rules for pattern in rule.volatile]
    causes: dict[str, Found] = {}
    for finding in find(lines):
        cause = _cause(finding, volatile)
        causes.setdefault(cause.key, cause)
    telling = [cause for cause in causes.values() if not cause.vague]
    # What wraps a tool, or its verbose mode, quotes an error inside a longer one.
    quoted = [cause.key for cause in telling if len(cause.key) >= _TELLING_LENGTH]
    original = [one for one in telling if not any(key in one.key[1:] for key in quoted)]
    return original or list(causes.values())[-1:]


def _cause(finding: Finding, volatile: Sequence[RulePattern]) -> Found:
    parts = [masks.masked(part, volatile) for part in (finding.message, *finding.details)]
    said = " ".join(parts).removeprefix("AssertionError: ")
    is_assertion = re.search(ASSERTION, " ".join(parts))
    is_bare = bool(re.search(_ANYWHERE, said)) or masks.is_bland(said)
    # Two tests may fail one comparison for different reasons. Other errors speak for themselves.
    needs_test = finding.test and (is_bare or is_assertion or not masks.names_something(said))
    is_vague = is_bare and not needs_test
    if re.fullmatch(_BARE_ASSERTION, parts[0]):
        # A test's name is not enough, and nor is a line of code; the two together are.
        is_vague = not finding.test or masks.is_bland(" ".join(parts[1:]).replace("raise", ""))
    is_about_values = needs_test or "assert" in parts[0].lower()
    said = said if is_about_values else masks.without_data(said)
    kind = next((part for part in parts if part and not part.endswith(":")), parts[0])
    return Found(
        key=masks.key(f"{masks.masked(finding.test)} {said}" if needs_test else said),
        family=masks.family(kind),
        summary=_summary(finding),
        line=finding.line,
        vague=not finding.is_certain or is_vague,
    )


def _summary(finding: Finding) -> str:
    summary = f"{finding.test}: {finding.message}" if finding.test else finding.message
    for detail in finding.details:
        summary += f" {detail}" if summary.endswith((":", " ")) else f" | {detail}"
    return " ".join(summary.split())
