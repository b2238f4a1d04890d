"""A purged text is not stored again, wherever it appears in later input."""

import base64
import hashlib
import json

import pytest

from memory_pipeline import Memory, StoreError
from memory_pipeline.memory.ingest import pipeline
from memory_pipeline.memory.ingest.discovery import discover_known
from memory_pipeline.memory.purge.secret import Secret
from tests.support import texts, write
from tests.support.byte_search import holding
from tests.support.failure_outputs import missing
from tests.support.speed import first_is_quick

SECRET = "zq7wombatxylo9phone"
SAFE = "Port 8080 is taken in CI; use 8081."


def files(secret, more=""):
    entry = {"id": secret, "text": f"Entry of the list.{more}", "title": secret, "tags": [secret]}
    return {
        "heading.md": f"# Door {secret}\n\nKnock twice.{more}\n\n## Ports\n\n{SAFE}{more}\n",
        f"named {secret}.md": f"The kettle is on the left.{more}\n",
        f"{secret}/below.md": f"The lift is slow.{more}\n",
        "front.md": f"---\ntitle: On {secret}\ntags: [{secret}]\nroom: {secret}\n---\nHi.{more}\n",
        "glued.md": f"# x{secret}y\n\nGlued.{more}\n\n## Under\n\nStill here.{more}\n",
        "list.jsonl": json.dumps(entry),
    }


def assert_out(memory, home, secret=SECRET):
    assert holding(home, secret) == []
    verified = memory.verify()
    assert verified.ok, verified.problems


@pytest.mark.slow
@pytest.mark.parametrize("secret", [SECRET, "Tr0ub-4", "open the pod bay", "пароль-от-двери"])
def test_a_secret_stays_out_of_every_label_when_files_are_edited_or_rechunked(
    secret, memory, store, home, notes
):
    named = [write(notes, files(secret)), notes / "list.jsonl", notes / f"named {secret}.md"]
    memory.learn(named)
    memory.purge(matching=secret)

    memory.learn(named)
    write(notes, files(secret, " Edited."))
    pipeline.learn(store, discover_known(store))
    memory.learn(named, chunk_size=300)
    assert memory.learn(named, chunk_size=300).added == 0

    assert_out(memory, home, secret)
    assert memory.query("port in CI")[0].title == "Door [PURGED] > Ports"
    assert texts(memory.query("kettle", mode="lexical")) == ["The kettle is on the left. Edited."]
    assert "# Door [PURGED]\n\nKnock twice. Edited." in texts(memory.query("knock twice"))[0]


def test_a_secret_stays_out_of_new_notes_lessons_commands_and_projects(
    memory, home, notes, embedder
):
    memory.add(f"The door opens with {SECRET}.")
    memory.purge(matching=SECRET)

    added = memory.add(f"Say {SECRET.upper()} at the gate.", title=SECRET, meta={SECRET: 1})
    long = memory.add(f"{SAFE}\n\n" * 200 + SECRET)
    memory.teach(missing(SECRET), f"Install {SECRET}.")
    memory.capture(f"deploy {SECRET}", exit=1, output=f"error: {SECRET} refused", cwd=notes)
    with Memory(home, "later", embedder=embedder) as later:
        later.learn(write(notes, files(SECRET)))

    assert memory.show(added.id).text == "Say [PURGED] at the gate."
    assert memory.show(long.id).text.endswith("[PURGED]")
    assert_out(memory, home)


@pytest.mark.parametrize("project", first_is_quick("shop", "copy"))
def test_a_secret_stays_out_of_an_import(project, memory, home, notes, tmp_path, embedder):
    with Memory(tmp_path / "laptop", "shop", embedder=embedder) as laptop:
        laptop.learn(write(notes, files(SECRET)))
        laptop.teach(missing("yaml"), f"Install {SECRET}.")
        laptop.capture(f"deploy {SECRET}", exit=1, output="error: refused", cwd=notes)
        laptop.export(tmp_path / "laptop.zip")
    memory.add(f"The door opens with {SECRET}.")
    memory.purge(matching=SECRET)

    with Memory(home, project, embedder=embedder) as target:
        assert target.import_(tmp_path / "laptop.zip").events
        assert target.import_(tmp_path / "laptop.zip").events == 0
        assert target.query("port in CI")[0].title == "Door [PURGED] > Ports"
        assert_out(target, home)


def test_a_text_that_is_not_there_yet_stays_out_too(memory, home, notes):
    memory.add(SAFE)
    memory.purge(matching=SECRET), memory.purge(matching=SECRET)
    memory.learn(write(notes, files(SECRET)))
    assert (holding(home, SECRET), len(list(home.glob("log/purged-*")))) == ([], 1)


def test_no_fast_hash_or_encoding_of_the_secret_is_kept(memory, home):
    memory.add(f"The door opens with {SECRET}.")
    memory.purge(matching=SECRET)
    hashes = (hashlib.new(name, SECRET.encode()).hexdigest() for name in ("md5", "sha1", "sha256"))
    for form in (*hashes, SECRET.encode().hex(), base64.b64encode(SECRET.encode()).decode()):
        assert holding(home, form[:12]) == []


def test_damaged_fingerprints_stop_a_write_and_deleting_them_lets_the_text_in(memory, home):
    memory.add(f"The door opens with {SECRET}.")
    memory.purge(matching=SECRET)
    [file] = home.glob("log/purged-*.json")
    file.write_text("{")
    with pytest.raises(StoreError, match="is damaged"):
        memory.add(SECRET)
    file.unlink()
    assert memory.show(memory.add(SECRET).id).text == SECRET


def test_the_parts_that_a_cut_has_left_in_two_pieces_are_masked():
    pieces = [f"Say {SECRET[:9]}", f"{SECRET[9:]} twice.", SAFE]
    assert Secret([SECRET]).masked_pieces(pieces) == ["Say [PURGED]", "[PURGED] twice.", SAFE]
