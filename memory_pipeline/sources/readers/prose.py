"""Markdown and plain text."""

import re
from collections.abc import Iterator

from memory_pipeline.domain.knowledge import DEFAULT_LEVEL
from memory_pipeline.sources.front_matter import read_front_matter
from memory_pipeline.sources.readers import Entry, Part

_INLINE_DATA = re.compile(r"(data:[\w.+/-]{1,80};base64,)[\w+/=]{200,}")


def read_markdown(text: str, name: str) -> Iterator[Entry]:
    matter = read_front_matter(text)
    part = Part(without_inline_data(matter.body), matter.title)
    yield Entry([part], matter.level or DEFAULT_LEVEL, matter.tags, matter.meta, matter.warnings)


def read_plain(text: str, name: str) -> Iterator[Entry]:
    yield Entry([Part(without_inline_data(text), markdown=False)])


def without_inline_data(text: str) -> str:
    return _INLINE_DATA.sub(r"\1...", text)
