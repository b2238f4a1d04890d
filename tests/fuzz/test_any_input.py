"""Each parser gives a result, or one of the errors that are meant for users."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.parsers import PARSERS, REFUSALS, grown
from tests.fuzz.strategies import seeded, texts_for


@pytest.mark.parametrize("parser", PARSERS)
@seeded
@given(st.data())
def test_no_text_crashes_a_parser(parser, data):
    with suppress(*REFUSALS):
        PARSERS[parser](data.draw(texts_for(parser)))


@pytest.mark.parametrize(
    ("parser", "shape"),
    [
        ("command", "«sudo »make"),
        ("import", "---\nglobs: *.ts\nname:«a»\n---\nb"),
        ("payload", "Exit code «1»"),
        ("payload", '{"a":«[»'),
        ("signature", "error: a\n^ " + "-" * 100 + "!«\n»"),
    ],
)
def test_a_long_run_is_read(parser, shape):
    assert PARSERS[parser](grown(shape, 8000))


@pytest.mark.parametrize(
    ("parser", "shape", "cause"),
    [
        ("python", "def f(a=0x«f»): 'c'", "number that is too long"),
        ("workflow", "name: «[»", "nested too deeply"),
        ("workflow", "name: &a [*a«,b»]", "inside its own anchor"),
        ("workflow", "a0000: &a0000 [b]\n«a§+: &a§+ [*a§]\n»", "nested too deeply"),
        ("workflow", "a0000: &a0000 {b: c}\n«a§+: &a§+ {<<: [*a§, *a§]}\n»", "its aliases"),
        (
            "workflow",
            "version: 1\nverify: [rubric: {criteria: [{id: c, pattern: «(»}]}]",
            "pattern",
        ),
        ("yaml", "a: &a «b »\nskills:\n«- {id: a§, content: *a}\n»", "its aliases"),
        (
            "board",
            "«- T§ a\n»- U1 after «T0000 to T0500 »" + "T0000 to T0500 " * 400,
            "dependencies",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_out_of_bounds_is_refused_with_its_cause(parser, shape, cause):
    with pytest.raises(REFUSALS, match=cause):
        PARSERS[parser](grown(shape, 16_000))
