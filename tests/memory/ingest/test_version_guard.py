"""Older content never supersedes newer, unless a person says so."""

import shutil

import pytest

from memory_pipeline import Memory
from memory_pipeline.memory.facade import learned_roots
from tests.support import git, repository, write


def commit(folder, files=None):
    git(write(folder, files or {}), "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Change")
    return folder


def texts(memory):
    return sorted(hit.text for hit in memory.query("port", mode="lexical"))


@pytest.fixture
def new(tmp_path):
    return repository(tmp_path / "shop", {"a.md": "Port 1.", "b.md": "Port 2.", "c.md": "Port 3."})


@pytest.fixture
def old(new, tmp_path):
    git(tmp_path, "clone", "--quiet", new, "old")
    return tmp_path / "old"


def test_an_old_clone_reverts_no_edit_addition_or_deletion(memory, new, old):
    (new / "b.md").unlink()
    memory.learn(commit(new, {"a.md": "Port 11.", "d.md": "Port 4."}))
    for dry_run in (True, False):
        learned = memory.learn(old, dry_run=dry_run)
        assert (learned.added, learned.superseded) == (0, 0)
        assert "newer version of a.md, b.md, d.md, which" in learned.warnings[0].reason
    assert texts(memory) == ["Port 11.", "Port 3.", "Port 4."]
    assert [root.path for root in learned_roots(memory)] == [str(new)]
    memory.learn(old, force=True)
    assert texts(memory) == ["Port 1.", "Port 2.", "Port 3."]
    assert not memory.learn(new).warnings
    assert texts(memory) == ["Port 11.", "Port 3.", "Port 4."]
    assert memory.verify().ok


@pytest.mark.slow
def test_a_branch_brings_its_own_changes_and_not_its_old_files(memory, new, old):
    memory.learn(commit(new, {"a.md": "Port 11."}))
    memory.learn(write(commit(old, {"b.md": "Port 22."}), {"c.md": "Port 33.", "a.md": "Port 0."}))
    assert texts(memory) == ["Port 11.", "Port 22.", "Port 33."]


@pytest.mark.slow
def test_a_wrong_clock_does_not_make_a_later_commit_older(memory, new, monkeypatch):
    memory.learn(new)
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00Z")
    memory.learn(commit(new, {"a.md": "Port 11."}))
    assert "Port 11." in texts(memory)


@pytest.mark.slow
def test_an_old_commit_in_the_same_checkout_reverts_nothing(memory, new):
    memory.learn(commit(new, {"a.md": "Port 11."}))
    git(new, "checkout", "--quiet", "HEAD~1")
    assert memory.learn(new).warnings
    assert "Port 11." in texts(memory)


@pytest.mark.slow
@pytest.mark.parametrize(
    "undo",
    [("reset", "--hard", "HEAD~1"), ("revert", "--no-edit", "HEAD")],
    ids=["reset", "revert"],
)
def test_a_change_that_its_author_undoes_is_undone(memory, new, undo):
    memory.learn(commit(new, {"a.md": "Port 11.", "d.md": "Port 4."}))
    git(new, *undo)
    assert not memory.learn(new).warnings
    assert texts(memory) == ["Port 1.", "Port 2.", "Port 3."]


def test_an_uncommitted_edit_is_taken_back_only_by_its_own_checkout(memory, new, old):
    memory.learn(write(new, {"a.md": "Port 11.", "d.md": "Port 4."}))
    memory.learn(old)
    assert texts(memory) == ["Port 11.", "Port 2.", "Port 3.", "Port 4."]
    git(new, "stash", "--include-untracked")
    memory.learn(new)
    assert texts(memory) == ["Port 1.", "Port 2.", "Port 3."]


@pytest.mark.slow
def test_an_uncommitted_edit_goes_with_its_checkout(memory, new, old):
    memory.learn(write(old, {"a.md": "Port 11.", "d.md": "Port 4."}))
    shutil.rmtree(old)
    memory.learn(new)
    assert texts(memory) == ["Port 1.", "Port 2.", "Port 3."]


@pytest.mark.slow
def test_a_shallow_clone_does_not_make_its_files_seem_new(memory, new, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2090-01-01T00:00:00Z")
    commit(new, {"b.md": "Port 22."})
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{new}", "ci")
    memory.learn(tmp_path / "ci")
    assert not memory.learn(write(new, {"a.md": "Port 11."})).warnings
    assert texts(memory) == ["Port 11.", "Port 22.", "Port 3."]


@pytest.mark.slow
def test_the_entries_of_a_file_are_guarded_too(memory, new, tmp_path):
    commit(new, {"ports.jsonl": '{"id": 1, "text": "Port 5."}\n'})
    git(tmp_path, "clone", "--quiet", new, "old")
    entries = '{"id": 1, "text": "Port 55."}\n{"id": 2, "text": "Port 6."}\n'
    memory.learn(commit(new, {"ports.jsonl": entries}) / "ports.jsonl")
    memory.learn(tmp_path / "old/ports.jsonl")
    assert texts(memory) == ["Port 55.", "Port 6."]


@pytest.mark.slow
def test_an_archive_that_learned_an_old_clone_later_reverts_nothing(memory, new, old, embedder):
    memory.learn(commit(new, {"a.md": "Port 11."}))
    with Memory("elsewhere", "shop", embedder=embedder) as other:
        other.learn(old), other.export("shop.zip")
    memory.import_("shop.zip")
    assert texts(memory) == ["Port 11.", "Port 2.", "Port 3."]


def test_to_learn_the_same_commit_again_writes_nothing(memory, new):
    memory.learn(new)
    events = memory.status().events
    memory.learn(commit(new, {"code.c": "int main;"}))
    assert memory.status().events == events


@pytest.mark.slow
def test_what_was_stored_without_versions_is_guarded_too(memory, new, old, monkeypatch):
    with monkeypatch.context() as undated:
        undated.setattr("memory_pipeline.sources.scan.read_histories", lambda *_: [])
        memory.learn(commit(new, {"a.md": "Port 11.", "d.md": "Port 4."}))
    memory.learn(write(old, {"b.md": "Port 22."}))
    assert texts(memory) == ["Port 11.", "Port 22.", "Port 3.", "Port 4."]


def at(monkeypatch, year):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{year}-01-01T00:00:00Z")


@pytest.mark.slow
def test_a_later_commit_on_an_old_base_reverts_nothing(memory, new, old, monkeypatch):
    memory.learn(commit(new, {"a.md": "Port 11."}))
    at(monkeypatch, 2090)
    assert memory.learn(commit(old, {"a.md": "Port 1.\n\nMore."})).warnings
    assert "Port 11." in texts(memory)


@pytest.mark.slow
def test_the_main_branch_follows_a_branch_that_was_squashed(memory, new, old, monkeypatch):
    memory.learn(commit(old, {"a.md": "Port 11."}))
    at(monkeypatch, 2090)
    assert not memory.learn(commit(new, {"a.md": "Port 111."})).warnings
    assert "Port 111." in texts(memory)


@pytest.mark.slow
def test_a_shallow_clone_counts_as_new_as_its_commit(memory, new, tmp_path, monkeypatch):
    def shallow(name):
        git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{new}", name)
        return tmp_path / name

    git(new, "switch", "--quiet", "--create", "topic")
    git(commit(new, {"a.md": "Port 11."}), "switch", "--quiet", "-")
    at(monkeypatch, 2090), commit(new, {"code.c": ""})
    before = shallow("before")
    at(monkeypatch, 2091), git(new, "merge", "--quiet", "--no-edit", "topic")
    memory.learn(new), memory.learn(before)
    assert texts(memory) == ["Port 11.", "Port 2.", "Port 3."]
    at(monkeypatch, 2092), (new / "b.md").unlink(), commit(new)
    assert not memory.learn(shallow("after")).warnings
    assert texts(memory) == ["Port 11.", "Port 3."]


@pytest.mark.slow
def test_an_edit_that_was_committed_on_a_branch_outlasts_a_switch(memory, new):
    git(new, "switch", "--quiet", "--create", "topic")
    memory.learn(write(new, {"a.md": "Port 11."}))
    git(commit(new), "switch", "--quiet", "-")
    assert memory.learn(new).warnings
    assert "Port 11." in texts(memory)
