"""Apply the patterns of a rule to one output."""

import re
from collections.abc import Callable
from typing import Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.signatures.tools import RULES

_SECONDS = 0.5
_BUILT_IN = {pattern for rule in RULES for pattern in (*rule.noise, *rule.cause, *rule.volatile)}


class OwnPattern:
    """A project's own pattern. Once it has used up its time, it matches nothing more.

    To fail would lock the project's lessons, since even a change of rules first signs them.
    """

    def __init__(self, pattern: str) -> None:
        from memory_pipeline.system.patterns import BoundedPattern

        self._pattern: BoundedPattern | None = BoundedPattern(pattern, _SECONDS)

    def search(self, text: str) -> Any:
        return self._attempt(lambda pattern: pattern.search(text), None)

    def sub(self, replacement: Callable[[re.Match[str]], str], text: str) -> str:
        return str(self._attempt(lambda pattern: pattern.sub(replacement, text), text))

    def _attempt(self, apply: Callable[[Any], Any], unmatched: Any) -> Any:
        try:
            return apply(self._pattern) if self._pattern else unmatched
        except InputError as error:
            import logging

            self._pattern = None
            warning = "A signature rule is passed over for this output. %s See `mem rules`."
            logging.getLogger(__name__).warning(warning, error)
            return unmatched


RulePattern = re.Pattern[str] | OwnPattern


def rule_pattern(pattern: str) -> RulePattern:
    return re.compile(pattern) if pattern in _BUILT_IN else OwnPattern(pattern)
