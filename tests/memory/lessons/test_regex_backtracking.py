import pytest

from memory_pipeline import InputError
from memory_pipeline.memory.lessons.signature_rules import as_tables, parse_rules
from memory_pipeline.signatures.tool_rules import RULES


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(\w+\s?)+$",
        pytest.param(r"^shop: (?:[a-z]+-?)+ failed", marks=pytest.mark.slow),
        pytest.param(r"(?i)took (\d+|\d+\.?)+s", marks=pytest.mark.slow),
        pytest.param(r"^(?:warn|note) (.*,)*done", marks=pytest.mark.slow),
        pytest.param(r"^(a|aa)+$", marks=pytest.mark.slow),
        pytest.param(r"at .*.*.*.*:\d", marks=pytest.mark.slow),
        pytest.param(r"^ok(?=( +)+x)", marks=pytest.mark.slow),
    ],
)
def test_a_pattern_that_would_stall_a_look_up_is_refused(pattern):
    with pytest.raises(InputError, match="too long") as refusal:
        parse_rules({"shop": {"noise": ["^warming", pattern, "^idle"]}}, "rules.toml")
    assert repr(pattern) in str(refusal.value)


def test_ordinary_patterns_and_the_built_in_ones_are_accepted():
    tables = as_tables(RULES) | {"shop": {"volatile": (r"(?:\w+/)+(\d+)", r"took .*ms$")}}
    assert parse_rules(tables, "rules.toml") == tables
