"""Take secrets out of text before it reaches the disk."""

from collections.abc import Iterable
from typing import NamedTuple

from memory_pipeline.redaction.rules import MARK, secret_spans

__all__ = ["MARK", "Redacted", "redact", "redact_deeply"]


class Redacted(NamedTuple):
    text: str
    secrets: int


def redact(text: str) -> Redacted:
    """Apply the rule table, which is fast enough for every write."""
    return _blank(text, secret_spans(text))


def redact_deeply(text: str) -> Redacted:
    """Apply the Kingfisher scanner as well, which takes half a second to start."""
    from memory_pipeline.redaction.scanner import scanned_spans

    return _blank(text, [*secret_spans(text), *scanned_spans(text)])


def _blank(text: str, spans: Iterable[tuple[int, int]]) -> Redacted:
    """Replace the spans. Their line ends stay, so that line numbers still match the source."""
    pieces, done, secrets = [], 0, 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MARK]
            secrets += 1
        pieces.append("\n" * text.count("\n", max(start, done), end))
        done = max(done, end)
    return Redacted("".join([*pieces, text[done:]]), secrets)
