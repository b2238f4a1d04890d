"""Take secrets out of text before it reaches the disk."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from memory_pipeline.redaction.secret_detection import Span, scanned_spans, secret_spans

MARK = "[REDACTED]"

Finder = Callable[[str], Iterable[Span]]
"""Says where a text has secrets that no rule need know."""

_FINDERS: ContextVar[tuple[Finder, ...]] = ContextVar("finders", default=())


class Redacted(NamedTuple):
    text: str
    secrets: int


def redact(text: str) -> Redacted:
    """Apply the rules, which are fast enough for every write."""
    return mask_spans(text, _spans(text))


def redact_deeply(text: str) -> Redacted:
    """Apply the Kingfisher scanner as well, which takes half a second to start."""
    return mask_spans(text, [*_spans(text), *scanned_spans(text)])


def redact_by_rules(text: str) -> str:
    """Apply the rules alone, so that the result is the same in every process."""
    return mask_spans(text, secret_spans(text)).text


@contextmanager
def masking(*finders: Finder) -> Iterator[None]:
    """Within the block, all redaction in this thread also takes out what the finders find."""
    token = _FINDERS.set((*_FINDERS.get(), *finders))
    try:
        yield
    finally:
        _FINDERS.reset(token)


def mask_spans(text: str, spans: Iterable[Span]) -> Redacted:
    """Replace the spans. Their line ends stay, so that line numbers still match the source."""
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
