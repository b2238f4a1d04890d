import hashlib

import pytest

from memory_pipeline import InputError, Memory
from tests.support import every_file, texts, write

LONG = "\n\n".join(f"Paragraph {n} tells of topic number {n} at some length." for n in range(80))


def test_known_content_keeps_its_id_and_gains_a_source(memory):
    first = memory.add("Use 8081.", source="chat://1", tags=["CI"], meta={"ticket": 42})
    again = memory.add("Use 8081.", source="chat://2")
    assert first.sha256 == hashlib.sha256(b"Use 8081.").hexdigest()
    assert (first.created, again.created, again.id) == (True, False, first.id)
    [hit] = memory.query("8081", tags=["ci"])
    assert (hit.id, hit.source, hit.sources) == (first.id, "chat://1", ["chat://1", "chat://2"])
    assert {"ticket": 42} in [place.meta for place in memory.show(first.id[:6]).occurrences]


def test_add_many_reports_each_note_and_chunks_long_ones(memory):
    added = memory.add_many([{"text": "One."}, {"text": "One."}, {"text": LONG, "source": "doc"}])
    assert [note.created for note in added] == [True, False, True]
    assert memory.status().records > 3
    assert memory.query("topic number 79")[0].source == "doc"


def test_a_long_note_is_shown_and_forgotten_whole(memory):
    id = memory.add(LONG).id
    assert memory.show(id).text == LONG
    memory.forget(id)
    assert memory.query("paragraph") == []


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ({"text": " "}, "empty"),
        ({"text": 5}, "must be a string"),
        ({"text": "x" * 1_000_001}, "limit is 1,000,000"),
        ({"text": "x", "titel": "y"}, "Did you mean 'title'"),
        ({"text": "x", "level": "L9"}, "not a level"),
        ({"text": "x", "tags": [1]}, "must be a string"),
        ({"text": "x", "meta": {"a": object()}}, "JSON"),
        ("x", "mapping"),
    ],
)
def test_one_bad_note_refuses_the_whole_batch(memory, home, note, message):
    with pytest.raises(InputError, match=f"Note 2: .*{message}"):
        memory.add_many([{"text": "Good."}, note])
    assert not home.exists()


def test_text_that_databases_reject_is_cleaned_before_the_log(memory):
    memory.add("a\0b \ud800 port", title="t\0", source="\udcff", meta={"\0k": "\ud800"})
    assert texts(memory.query("port \ud800\0")) == ["ab \ufffd port"]


def test_what_was_forgotten_stays_out_until_it_is_restored(memory, notes):
    memory.learn(write(notes, {"a.md": "# Port\nUse 8081."}))
    [hit] = memory.query("port")
    assert [memory.forget(hit.id).changed for _ in range(2)] == [True, False]
    assert memory.learn(write(notes, {"copy.md": hit.text})).added == 0
    assert memory.add(hit.text).forgotten
    assert (memory.query("port"), memory.show(hit.id).state) == ([], "forgotten")
    assert memory.forget(hit.id, undo=True).state == "live"
    assert texts(memory.query("port")) == [hit.text]
    events = [change.event for change in memory.show(hit.id).history]
    assert events == ["learned", "forgotten", "learned", "learned", "restored"]


def test_a_note_supersedes_another_and_can_be_superseded_back(memory):
    old = memory.add("Use 8081.")
    new = memory.add("Use 9090.", supersedes=old.id)
    assert texts(memory.query("port")) == ["Use 9090."]
    shown = memory.show(old.id)
    assert (shown.state, shown.history[-1].detail) == ("superseded", new.id)
    assert memory.add("Use 8081.", supersedes=new.id).created
    assert texts(memory.query("port")) == ["Use 8081."]


@pytest.mark.slow
def test_a_long_note_keeps_the_chunks_that_its_successor_shares(memory):
    memory.add(LONG + " One more.", supersedes=memory.add(LONG).id)
    chunks = sorted(memory.query("paragraph"), key=lambda hit: hit.lines)
    assert "\n\n".join(texts(chunks)) == LONG + " One more."


@pytest.mark.parametrize(("id", "message"), [("0000", "no record 0000"), ("../x", "not an id")])
def test_an_unknown_id_changes_nothing(memory, home, id, message):
    memory.add("One.")
    log = every_file(home / "log")
    for use in (memory.show, memory.forget, lambda id: memory.add("Two.", supersedes=id)):
        with pytest.raises(InputError, match=message):
            use(id)
    assert every_file(home / "log") == log


def test_a_global_record_is_reached_from_a_project(memory, embedder):
    with Memory(project="global", embedder=embedder) as everywhere:
        id = everywhere.add("Use 8081.").id
    assert memory.show(id).project == memory.forget(id).project == "global"
    assert memory.query("8081") == []


def test_a_record_forgotten_in_a_project_does_not_come_back_from_global(memory, embedder):
    with Memory(project="global", embedder=embedder) as everywhere:
        everywhere.add("Use 8081.")
        assert memory.forget(memory.add("Use 8081.").id).project == "shop"
        assert (len(memory.query("8081")), len(everywhere.query("8081"))) == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("why", ["forgotten", "superseded"])
def test_hiding_a_long_note_leaves_what_other_notes_share_with_it(memory, why):
    old, other = (memory.add(LONG + end, source=end).id for end in (" Old.", " Other."))
    memory.forget(old) if why == "forgotten" else memory.add("New.", supersedes=old)
    chunks = sorted(memory.query("paragraph", mode="lexical"), key=lambda hit: hit.lines)
    assert "\n\n".join(texts(chunks)) == LONG + " Other."
    assert {source for hit in chunks for source in hit.sources} == {" Other."}
    assert (memory.show(old).state, len(memory.vault().files)) == (why, 1 + (why != "forgotten"))
    assert memory.add(LONG + " Old.", source="again").forgotten == (why == "forgotten")
    memory.forget(other)
    assert memory.verify().ok
    assert memory.forget(old, undo=True).state == "live"
    assert len(memory.query("paragraph", mode="lexical")) == len(chunks)
    assert memory.verify().ok


def test_learning_says_that_a_text_stays_hidden(memory, notes):
    id = memory.add("Use 8081.").id
    memory.add("Use 9090.", supersedes=id)
    [warning] = memory.learn(write(notes, {"a.md": "Use 8081."})).warnings
    assert f"superseded; `mem forget {id} --undo`" in warning.reason


def test_metadata_nested_under_a_secret_name_is_redacted(memory):
    id = memory.add("One.", meta={"passwords": 2, "password": {"prod": "swordfish"}}).id
    assert memory.show(id).meta == {"passwords": 2, "password": {"prod": "[REDACTED]"}}


@pytest.mark.parametrize(
    "misuse",
    [
        lambda memory: memory.learn(None),
        lambda memory: memory.learn(b"notes"),
        lambda memory: memory.unlearn(["a\0"]),
        lambda memory: memory.query("port", tags=5),
        lambda _: Memory(project=5),
        lambda _: Memory(home=5),
    ],
)
def test_an_argument_of_the_wrong_type_is_an_input_error(memory, misuse):
    with pytest.raises(InputError):
        misuse(memory)
