import os
import subprocess

import pytest

from memory_pipeline.index.sqlite import search
from tests.support import BIN, mem, run, texts

OLD, NEW = "Port 8080 is taken in CI; use 8081.", "Port 8080 is taken in CI; use 9090."


def test_a_later_version_of_a_note_points_to_the_earlier_and_can_supersede_it(memory):
    old = memory.add(OLD)
    assert memory.add("The CI cache is cleared on Sundays.").similar == old.similar == []
    [similar] = memory.add(NEW).similar
    assert (similar.id, similar.text) == (old.id, OLD)
    assert 0.8 <= similar.score < 1
    assert memory.add(NEW, supersedes=similar.id).similar == []
    assert texts(memory.query("port 8080", floor=0.6)) == [NEW]


def test_a_large_project_offers_a_later_version_without_a_scan_of_its_vectors(memory, monkeypatch):
    monkeypatch.setattr("memory_pipeline.memory.ingest.notes.MAX_SCANNED_PASSAGES", 1)
    old = memory.add(OLD)
    monkeypatch.setattr(
        search, "rank_by_vector", lambda *_: pytest.fail("The vectors were scanned.")
    )
    assert memory.add("The CI cache is cleared on Sundays.").similar == []
    assert memory.add("Zebras graze.").similar == []
    assert [note.id for note in memory.add(NEW).similar] == [old.id]


def test_reference_lessons_and_forgotten_notes_are_not_offered(memory):
    memory.add(OLD, level="R")
    memory.teach("Error: port 8080 is taken in CI", fix=OLD)
    memory.forget(memory.add("Port 8080 is taken in CI; use 8082.").id)
    assert memory.add(NEW).similar == []


def test_a_long_note_is_offered_whole_and_only_for_another_like_it(memory):
    rest = "\n\n# Backups\n\n" + "Backups run at night, and are kept for a month. " * 24
    old = memory.add(f"# Ports\n\n{OLD}{rest}")
    assert [note.id for note in memory.add(f"# Ports\n\n{NEW}{rest}").similar] == [old.id]
    assert memory.add("# Ports\n\nPort 8080 is taken in CI; use 7070.").similar == []


def test_without_a_model_a_note_is_added_with_no_offer(memory, embedder):
    memory.add(OLD)
    embedder.available = False
    added = memory.add(NEW)
    assert (added.created, added.similar) == (True, [])


@pytest.mark.slow
def test_the_printed_command_supersedes_and_shows_no_secret():
    text = "--force on main loses the team's commits; use {}. password=hunter2hunter2"
    old = mem("add", "--project", "shop", text.format("a lease"))
    labels = ["--project", "shop", "--tag", "git", "--meta", "by=a b"]
    command = run("mem", "add", *labels, text.format("$LEASE")).stderr.splitlines()[-1]
    assert "hunter2" not in command
    subprocess.run(["sh", "-c", command], env=os.environ | {"PATH": f"{BIN}:/bin"}, check=True)
    assert mem("show", old["id"], "--project", "shop")["state"] == "superseded"
    [hit] = mem("query", "force", "--project", "shop")["results"]
    assert len(mem("show", hit["id"], "--project", "shop")["occurrences"]) == 1
