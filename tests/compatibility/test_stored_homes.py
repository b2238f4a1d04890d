"""The home and the export that each release stored still open, with nothing lost."""

import json
import shutil
import tarfile

import pytest
from click.testing import CliRunner

from memory_pipeline.cli import output
from memory_pipeline.server.auth.tokens import TokenStore
from memory_pipeline.workflow.state.run_log import all_runs
from tests.compatibility.release import PROGRAMS, RELEASES
from tests.support.failure_outputs import missing

DERIVED = {"signature", "confidence", "worktree"}
"""A later version may compute these fields differently."""


def test_there_is_a_release():
    assert list(RELEASES.glob("*.tar.gz"))


@pytest.fixture(params=sorted(RELEASES.glob("*.tar.gz")), ids=lambda path: path.name)
def facts(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.setenv("POIMEN_PROJECT", "shop")
    monkeypatch.setattr(output, "mode", dict(output.mode))
    return json.loads((tmp_path / "facts.json").read_text())


@pytest.mark.parametrize(
    "how",
    [
        "as it is",
        pytest.param("from the log alone", marks=pytest.mark.slow),
        pytest.param("imported", marks=pytest.mark.slow),
    ],
)
def test_a_stored_home_gives_the_answers_that_it_gave(facts, how, home, memory):
    ignored = DERIVED
    if how == "from the log alone":
        for derived in ("index", "snapshots", "vault"):
            shutil.rmtree(home / derived)
    elif how == "imported":
        shutil.rmtree(home)
        memory.import_("shop.zip")
        ignored = DERIVED | {"seq"}
    for words, then in facts["answers"]:
        if not (how == "imported" and then.get("state") == "purged"):  # An export omits these.
            assert shared_fields(then, answer_to(*words), ignored) == shared_fields(
                then, then, ignored
            ), words
    assert memory.status().records == facts["records"]
    assert "8081" in memory.query("which port to use", tags=["ci"])[0].text
    assert memory.lookup(missing("yaml"))[0].worked == 2
    assert memory.add("Once leaked.").forgotten
    assert memory.add("Written by a later version.").created
    assert memory.verify().problems == []
    for run in all_runs(home, "shop"):
        receipts = [event.receipt for event in run.events() if hasattr(event, "receipt")]
        assert receipts
        assert all("outcome" in run.blobs.text(receipt) for receipt in receipts)


@pytest.mark.slow
def test_a_stored_home_accepts_its_tokens_and_can_be_rebuilt(facts, home, memory):
    assert TokenStore(home).caller(facts["token"]).name == "ada"
    assert memory.rebuild().parity.ok


def answer_to(program, *arguments):
    done = CliRunner().invoke(PROGRAMS[program], [*arguments, "--json"], catch_exceptions=False)
    return json.loads(done.stdout)


def shared_fields(then, now, ignored):
    """Return `now` with only the fields that `then` has, to ignore those added since."""
    if isinstance(then, dict):
        return {key: shared_fields(then[key], now[key], ignored) for key in then.keys() - ignored}
    if isinstance(then, list):
        return [shared_fields(*pair, ignored) for pair in zip(then, now, strict=True)]
    return now
