"""No pattern that a user writes can take without end."""

import re

import pytest

from memory_pipeline.domain.signature_rules import Rule
from memory_pipeline.signatures.failure import Failure
from memory_pipeline.signatures.tool_rules import RULES
from memory_pipeline.system.bounded_regex import BoundedPattern, SlowPatternError, ignore_spec

RUNAWAY, ALMOST = r"(a|aa)+$", "a" * 80 + "!"


@pytest.mark.parametrize("pattern", [RUNAWAY, r"(?:a?|b?){60}(?!)", r"(?:(?:a{9999}){9999})?"])
def test_a_slow_pattern_is_ended_and_named(pattern):
    with pytest.raises(SlowPatternError, match=re.escape(pattern)):
        BoundedPattern(pattern, 0.05).search(ALMOST)


def test_many_short_searches_share_one_limit():
    pattern = BoundedPattern(RUNAWAY, 0.2)
    with pytest.raises(SlowPatternError):
        any(pattern.search("a" * 18 + "!") for _ in range(1_000_000))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "pattern",
    [
        *(r'f"{e}"', r"x{d}", r"a{1,2}b{,1}c{}", r"\{s}", r"[[:alpha:]]", r"[]{[]+", r"[^\][]{2}"),
        *(r"(?i)É\b", r"(?<=a)(b)\1", r"^c$", r"\N{DIGIT ONE}", r"(?x) a {2} # {e}"),
        *(pattern for rule in RULES[:12] for pattern in (*rule.noise, *rule.cause)),
    ],
)
def test_a_pattern_means_what_it_does_to_python(pattern):
    bounded = BoundedPattern(pattern, 5, re.M)
    for text in ['f"{e}"', 'f"x', "x{d} {s}", "aabbc{}", "l]", "z", "[{]", "é\nc\n1", "\udcff"]:
        found, wanted = bounded.search(text), re.search(pattern, text, re.M)
        assert (found and found.span()) == (wanted and wanted.span())


def test_a_glob_of_many_stars_is_answered():
    spec = ignore_spec(["*a" * 20 + "*b", "!" + "*a" * 20 + "*cb", "**/a/" * 15 + "b"])
    names = ["a" * 200, "a" * 200 + "b", "a" * 200 + "cb", "a/" * 100 + "c"]
    assert [spec.match_file(name) for name in names] == [False, True, False, False]


@pytest.mark.parametrize("key", ["noise", "cause", "volatile"])
def test_a_stored_rule_that_runs_away_is_passed_over_with_a_warning(caplog, monkeypatch, key):
    monkeypatch.setattr("memory_pipeline.signatures.tool_rules._PATTERN_SECONDS", 0.05)
    output = "".join(f"error: no widget {word} {ALMOST}\n" for word in ("north", "south"))
    ruled = Failure(output, [Rule("shop", **{key: (RUNAWAY,)}), *RULES])
    assert ruled.causes == Failure(output).causes
    assert [RUNAWAY in message for message in caplog.messages] == [True]
