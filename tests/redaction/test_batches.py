"""The forms of `benchmarks/redaction.toml`, by the rules alone and by every route into a home."""

import shlex
from random import Random

import pytest

from benchmarks.redaction import BATCHES, leaked, mangled, planted
from memory_pipeline import Memory
from memory_pipeline.redaction import redact
from tests.integrations.fake_agents import Claude, wait_for_spool
from tests.support import mem, repository, run, write
from tests.support.byte_search import holding
from tests.support.failure_outputs import missing


@pytest.mark.parametrize("batch", BATCHES)
def test_no_secret_leaks_and_no_harmless_text_changes(batch):
    assert leaked(batch, Random(0)) == mangled(batch) == []


@pytest.mark.parametrize("batch", BATCHES)
def test_redacting_twice_changes_nothing_more(batch):
    once = [redact(planted(form, Random(0)).text).text for form in batch.secrets]
    assert [redact(text).text for text in once] == once


@pytest.mark.slow
def test_no_route_brings_a_secret_into_the_home(home, tmp_path):
    rng = Random(1)
    cases = [planted(form, rng) for batch in BATCHES for form in batch.secrets[::11]]
    text = "\n\n".join(case.text for case in cases)
    top = repository(tmp_path / "shop", {"app.cfg": "old\n", "notes.md": text})

    mem("add", text, cwd=top)
    mem("learn", "notes.md", cwd=top)
    write(tmp_path, {"failure.log": f"{text}\n{missing('toml')}"})
    check = f"cat {shlex.quote(str(tmp_path / 'failure.log'))}; exit $(grep -c '^old' app.cfg)"
    write(top, {"check.sh": check})
    run("mem", "run", "--", "sh", "check.sh", cwd=top, status=1)
    write(top, {"app.cfg": text})
    run("mem", "run", "--", "sh", "check.sh", cwd=top)
    Memory(home, "shop").teach(f"{text}\n{missing('six')}", cases[0].text)
    claude = Claude(top)
    claude.fails(output=f"{text}\n{missing('yaml')}")
    claude.edits("app.cfg", "old", text)
    claude.passes()
    wait_for_spool(home)
    Memory(home, "shop").materialize()

    assert holding(home, "[REDACTED]")
    assert [case.text for case in cases if holding(home, case.secret)] == []


@pytest.mark.parametrize("pattern", ["[A-Za-z0-9]+", r"\S+", ".*", "([^&]+)"])
def test_a_pattern_that_searches_for_secrets_is_none(pattern):
    assert not redact(f'grep -E "password={pattern}" app.log').secrets
