"""Inputs for the fuzz tests. They are the same on each run; FUZZ_EXAMPLES asks for more of them."""

import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from benchmarks.parsers import FAMILIES
from memory_pipeline.system.text import clean

_SETTINGS = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "60")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def seeded(test):
    """Run a property test on the same examples each time, among the slow tests."""
    return pytest.mark.slow(_SETTINGS(test))


def soup(words, max_words=30):
    """A text of a parser's own words, with a few other characters among them."""
    word = st.sampled_from([*(word.replace("§", "1") for word in words), None])
    pieces = word.flatmap(lambda piece: st.text(max_size=3) if piece is None else st.just(piece))
    return st.lists(pieces, min_size=1, max_size=max_words).map("".join).map(clean)


def texts_for(parser):
    family = FAMILIES[parser]
    frames = st.sampled_from(family.frames)
    return st.builds(lambda frame, text: frame.replace("…", text), frames, soup(family.words))


@st.composite
def damaged(draw, text, words):
    """A good file with a few stretches of it replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(text) + 1)))
        end = start + draw(st.integers(0, 12))
        text = text[:start] + draw(st.just("") | soup(words, 2)) + text[end:]
    return text


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


@st.composite
def mistyped(draw, data):
    """Good data with one of its values, at any depth, replaced by any other."""
    if not isinstance(data, dict | list) or not data or draw(st.integers(0, 5)) == 5:
        return draw(json_values)
    key = draw(st.sampled_from(list(data) if isinstance(data, dict) else range(len(data))))
    copy = data.copy()
    copy[key] = draw(mistyped(data[key]))
    return copy
