"""What a search is asked, checked. A client needs this, and nothing of the search itself."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.domain.records import parse_floor, parse_level, parse_tags
from memory_pipeline.index import Filter
from memory_pipeline.system.text import clean

Mode = Literal["hybrid", "semantic", "lexical"]
Fusion = Literal["score", "rrf"]

MAX_LIMIT = 10_000
_QUERY_END = 8000
"""Of a longer query, such as a pasted log, this many characters from each end are used."""


class Query(NamedTuple):
    text: str
    limit: int
    floor: float
    only: Filter
    mode: Mode
    fusion: Fusion
    rerank: bool


def parse_query(
    text: str,
    limit: int = 10,
    floor: float | None = None,
    levels: Sequence[str] = (),
    tags: Sequence[str] = (),
    mode: Mode = "hybrid",
    fusion: Fusion = "score",
    rerank: bool = False,
) -> Query:
    if not isinstance(text, str) or not text.strip():
        raise InputError("The query is empty. Give some text to search for.")
    if not isinstance(limit, int) or not 1 <= limit <= MAX_LIMIT:
        raise InputError(
            f"The limit must be a whole number from 1 to {MAX_LIMIT:,}, not {limit!r}."
        )
    for name, value, choices in (("mode", mode, Mode), ("fusion", fusion, Fusion)):
        if value not in get_args(choices):
            raise InputError(
                f"Unknown {name} {value!r}. {suggestion(str(value), get_args(choices))}"
            )
    if len(text) > 2 * _QUERY_END:
        text = f"{text[:_QUERY_END]}\n{text[-_QUERY_END:]}"
    only = Filter(
        tuple(map(parse_level, _listed(levels))) or ("L1", "L2", "R"), parse_tags(_listed(tags))
    )
    return Query(clean(text), limit, parse_floor(floor), only, mode, fusion, rerank)


def _listed(names: Sequence[str] | None) -> list[str]:
    if names is not None and not isinstance(names, Iterable):
        raise InputError(f"Levels and tags are lists of strings, not {type(names).__name__}.")
    return [clean(str(name)) for name in ([names] if isinstance(names, str) else names or ())]
