"""Redaction: secrets in a text are replaced with `[REDACTED]` before the text is stored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from memory_pipeline.redaction.secret_detection import Span, scanned_spans, secret_spans

MARK = "[REDACTED]"

Finder = Callable[[str], Iterable[Span]]
"""Returns the spans of secrets in a text that the built-in rules may not know."""

_FINDERS: ContextVar[tuple[Finder, ...]] = ContextVar("finders", default=())


class Redacted(NamedTuple):
    """A redacted text, and the number of secrets that were removed from it."""

    text: str
    secrets: int


def redact(text: str) -> Redacted:
    """Replace the secrets that the built-in rules and any `masking` finders detect in a text."""
    return mask_spans(text, _spans(text))


def redact_deeply(text: str) -> Redacted:
    """Redact as `redact` does, and also with the Kingfisher scanner (0.5 s to start)."""
    return mask_spans(text, [*_spans(text), *scanned_spans(text)])


def redact_by_rules(text: str) -> str:
    """Redact by the built-in rules alone, so that the result is the same in every process."""
    return mask_spans(text, secret_spans(text)).text


@contextmanager
def masking(*finders: Finder) -> Iterator[None]:
    """Add secret finders to every redaction that this thread performs within the block."""
    token = _FINDERS.set((*_FINDERS.get(), *finders))
    try:
        yield
    finally:
        _FINDERS.reset(token)


def mask_spans(text: str, spans: Iterable[Span]) -> Redacted:
    """Replace spans of a text with `[REDACTED]`, keeping newlines so that line numbers hold."""
    pieces, done, secrets = [], 0, 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MARK]
            secrets += 1
        pieces.append("\n" * text.count("\n", max(start, done), end))
        done = max(done, end)
    return Redacted("".join([*pieces, text[done:]]), secrets)


def _spans(text: str) -> list[Span]:
    return [span for find in (secret_spans, *_FINDERS.get()) for span in find(text)]
