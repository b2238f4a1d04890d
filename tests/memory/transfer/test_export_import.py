import json
import time
from zipfile import ZipFile

import pytest

from memory_pipeline import InputError, Memory, StoreError
from memory_pipeline.domain import events as e
from memory_pipeline.log.blobs import FileBlobs
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.memory.facade import learned_roots
from memory_pipeline.memory.lessons.cross_project_reader import LessonReader
from memory_pipeline.memory.transfer import importer
from memory_pipeline.signatures.failure import Failure
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.skill import Skill
from tests.support import every_file, mem, run, texts, write
from tests.support.byte_search import holding
from tests.support.failure_outputs import missing

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "F6g7H8"


@pytest.fixture
def there(tmp_path, embedder):
    with Memory(tmp_path / "there", "shop", embedder=embedder) as memory:
        yield memory


@pytest.fixture
def move(tmp_path):
    def move(source, target):
        source.export(tmp_path / "shop.zip")
        imported = target.import_(tmp_path / "shop.zip")
        logs = every_file(target._store.home / "log")
        assert target.import_(tmp_path / "shop.zip").events == 0
        assert every_file(target._store.home / "log") == logs
        assert (verified := target.verify()).ok, verified.problems
        return imported

    return move


def later():
    time.sleep(0.002)  # The log's times are in milliseconds.


@pytest.mark.slow
def test_a_project_moves_whole(memory, there, move, notes, shop, home, embedder, tmp_path):
    write(notes, {"a.md": "# Ports\n\nUse 8081.", "rules.toml": '[acme]\nnoise = ["^tick"]'})
    memory.learn(notes / "a.md"), memory.rules(notes / "rules.toml")
    old = memory.add("Deploy on Fridays.", tags=["ops"], meta={"by": "chat"})
    new = memory.add("Never deploy on Fridays.", supersedes=old.id)
    memory.forget(gone := memory.add("Wrong.").id)
    lesson = memory.teach(missing("yaml"), "pip install pyyaml")
    captured = memory.capture("make", exit=2, output="error: no rule for x", cwd=notes)
    shop.skill("rule", "plan.enter", mode="context").without_reviewers()
    name = shop.define({"*.plan": f"say success {KEY}"}).run().run
    FileBlobs(home / "blobs/shop/runs").archive(time.time() + 1)
    found = memory.query("port")
    embedder.embedded.clear()

    imported = move(memory, there)

    assert (imported.records, imported.runs, embedder.embedded) == (3, 1, [])
    for id in (old.id, new.id, gone, lesson.id, captured.id):
        assert shown(there, id) == shown(memory, id)
    assert there.query("port") == found
    assert there.lookup(missing("yaml"))[0].fix == "pip install pyyaml"
    assert there.rules() == memory.rules() != []
    assert (
        SkillLibrary(tmp_path / "there", "shop").read().skills
        == SkillLibrary(home, "shop").read().skills
    )
    env = {"POIMEN_HOME": str(tmp_path / "there")}
    assert shop.poimen("status", name, env=env)["steps"][0]["stage"] == "review"
    assert "no longer exact" in shop.poimen("resume", name, env=env, status=2)["error"]
    assert holding(home, KEY)
    assert not holding(tmp_path / "there", KEY)
    assert len(holding(tmp_path / "there/blobs", "Said by implement")) >= 1


def shown(memory, id):
    """Return a record's details without sequence numbers, which differ between logs."""
    record = memory.show(id)
    return vars(record) | {"history": [vars(step) | {"seq": 0} for step in record.history]}


def test_both_sides_keep_what_they_have_and_the_later_change_stands(memory, there, move, notes):
    write(notes, {"a.md": "Alpha is 1.", "b.md": "Beta is 1."})
    for side in (memory, there):
        side.learn(notes)
        shared = side.add("Shared."), side.teach(missing("yaml"), "pip install pyyaml")
    later()
    memory.learn(write(notes, {"a.md": "Alpha is 2."}) / "a.md"), memory.add("Only ours.")
    memory.forget(shared[0].id)
    later()
    there.learn(write(notes, {"a.md": "Alpha is 3."}) / "a.md"), there.add("Only theirs.")
    memory.learn(write(notes, {"b.md": "Beta is 2."}) / "b.md")

    move(memory, there), move(there, memory)

    for side in (memory, there):
        found = {text for text in texts(side.query("is", limit=50)) if "yaml" not in text}
        assert found == {"Alpha is 3.", "Beta is 2.", "Only ours.", "Only theirs."}
        assert len(side.lookup(missing("yaml"))) == 1
    assert move(memory, there).events == 0


def test_a_second_export_brings_only_what_is_new(memory, there, move, notes):
    memory.capture("make", exit=2, output="error: one", cwd=notes), memory.add("One.")
    move(memory, there)
    memory.capture("make", exit=2, output="error: two", cwd=notes), memory.add("Two.")
    assert move(memory, there).events == 3
    there.capture("make", exit=2, output="error: three", cwd=notes)
    memory.capture("make", exit=0, cwd=notes)
    assert "commands of its own" in move(memory, there).warnings[0]


def test_own_skills_and_rules_stand_and_are_named(memory, there, move, tmp_path):
    for side, word in ((memory, "ours"), (there, "theirs")):
        rules = f'[acme]\nnoise = ["{word}"]\n[{word}]\nnoise = ["x"]'
        side.rules(write(tmp_path, {"rules.toml": rules}) / "rules.toml")
        for id in ("both", word):
            SkillLibrary(side._store.home, "shop").save(Skill(id, id, "custom", word))
    warnings = move(memory, there).warnings
    assert "rules for acme" in warnings[0]
    assert "Skill both" in warnings[1]
    assert {rule.tool: rule.noise for rule in there.rules()}["acme"] == ("theirs",)
    skills = SkillLibrary(tmp_path / "there", "shop").read().skills
    assert (skills["both"].instructions, skills["ours"].instructions) == ("theirs", "ours")
    assert len(there.rules()) == 3


def test_an_import_brings_back_nothing_that_was_purged(memory, there, move, notes, tmp_path):
    write(notes, {"a.md": "# A\n\nKey zq7wombat.\n\n# B\n\nFine."})
    for side in (memory, there):
        side.learn(notes), side.add("Again zq7wombat."), side.teach(missing("x"), "use zq7wombat")
    there.purge(matching="zq7wombat")
    memory.learn(write(notes, {"a.md": "# A\n\nKey zq7wombat.\n\n# B\n\nFiner."}))
    move(memory, there)
    assert holding(tmp_path / "there", "zq7wombat") == []
    assert texts(there.query("fine")) == ["# B\n\nFiner."]
    assert "mem purge" in move(there, memory).warnings[0]
    with Memory(tmp_path / "third", "shop", embedder=there._store.embedder) as third:
        move(there, third)
        assert third.add("Again zq7wombat.").forgotten


@pytest.mark.slow
def test_a_record_that_was_purged_and_restored_is_not_cited_without_its_text(
    memory, there, move, notes
):
    memory.learn(write(notes, {"a.md": "# A\n\nKey zq7wombat.\n\n# B\n\nFine."}))
    move(memory, there)
    there.forget(*there.purge(matching="zq7wombat").records, undo=True)
    memory.learn(write(notes, {"a.md": "# A\n\nKey zq7wombat.\n\n# B\n\nFiner."}))
    move(memory, there)
    assert texts(there.query("fine")) == ["# B\n\nFiner."]


@pytest.mark.slow
def test_importing_again_brings_back_no_label_and_no_file_of_a_skill(memory, there, move, shop):
    there.add("Both have it.", title="zq7wombat"), later()
    memory.add("Both have it.", title="zq7wombat")
    write(shop.top, {"AGENTS.md": "Log in with zq7wombat."})
    shop.poimen("skills", "import", "AGENTS.md", "--project", "shop")
    move(memory, there)
    assert holding(there._store.folder("blobs"), "zq7wombat")
    there.purge(matching="zq7wombat")
    assert move(memory, there).events == 0
    assert holding(there._store.home, "zq7wombat") == []


@pytest.mark.slow
def test_an_import_hides_no_long_note_that_the_other_side_has_purged(memory, there, move):
    long = "\n\n".join(f"Step {number}. " + "Wait. " * 120 for number in range(2))
    id = there.add(long).id
    memory.purge(memory.add(long).id)
    assert id in move(memory, there).warnings[0]
    assert there.show(id).state == "live"


def test_another_machines_folders_are_never_read(memory, there, move, notes):
    memory.learn(write(notes, {"a.md": "Alpha."}))
    move(memory, there)
    assert [root.paths() for root in learned_roots(there)] == [()]
    there.learn(notes)
    assert [root.paths() for root in learned_roots(there)] == [(str(notes),)]


def test_an_import_that_was_cut_short_is_finished_by_the_next(memory, there, move, monkeypatch):
    for number in range(4):
        memory.add(f"Note {number}.")
    memory.export("shop.zip")
    real, written = FileLog.adopt, []

    def failing(log, entries):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(entries)
        return real(log, entries)

    with monkeypatch.context() as patch:
        patch.setattr(importer, "_EVENTS_PER_WRITE", 1)
        patch.setattr(FileLog, "adopt", failing)
        with pytest.raises(KeyboardInterrupt):
            there.import_("shop.zip")
    assert move(memory, there).events == 4
    assert there.status().records == 4


def repacked(path, change):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(members, manifest)
    with ZipFile(path, "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def edit(name, change):
    return lambda members, _: members.update({name: change(members[name])})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, manifest: manifest.update(poimen_export=2), "newer Poimen"),
        (lambda _, manifest: manifest["files"].append("blobs/../../x"), "no export has"),
        (lambda _, manifest: manifest["streams"].update({"../x": [1, ""]}), "no export has"),
        (lambda members, _: members.pop("log/learn.jsonl"), "damaged"),
        (edit("log/learn.jsonl", lambda lines: lines.replace(b"Two", b"Six")), "match its hash"),
        (edit("log/learn.jsonl", lambda lines: lines.splitlines(True)[0]), "lacks its end"),
    ],
)
def test_a_bad_archive_is_refused_before_anything_is_written(memory, there, change, cause):
    memory.add("One."), memory.add("Two."), memory.export("shop.zip")
    repacked("shop.zip", change)
    with pytest.raises(InputError, match=cause):
        there.import_("shop.zip")
    assert there.status().events == 0


@pytest.mark.slow
def test_a_damaged_file_of_a_skill_neither_leaves_nor_arrives(memory, there, shop, home):
    write(shop.top, {"AGENTS.md": "Use npm."})
    shop.poimen("skills", "import", "AGENTS.md", "--project", "shop")
    (original,) = home.glob("blobs/shop/imported/*")
    memory.export("shop.zip")
    repacked("shop.zip", edit(f"imported/{original.name}", lambda content: content + b"x"))
    with pytest.raises(InputError, match="does not match its hash"):
        there.import_("shop.zip")
    original.write_text("Use yarn.")
    with pytest.raises(StoreError, match="is damaged"):
        memory.export("again.zip")


def test_an_event_that_would_block_every_rebuild_is_refused(memory, there, store, monkeypatch):
    store.log.append([e.encode_event(e.TextStored("0" * 16, "Not its hash."))])
    memory.export("shop.zip")
    with pytest.raises(InputError, match="Event 1 of the archive"):
        there.import_("shop.zip")


def test_an_export_replaces_no_other_file_and_an_import_takes_no_other(memory, tmp_path):
    with pytest.raises(InputError, match="nothing to export"):
        memory.export("shop.zip")
    memory.add("One."), memory.export("shop.zip"), memory.export("shop.zip")
    whole = (tmp_path / "shop.zip").read_bytes()
    write(tmp_path, {"notes.md": "Mine.", "cut.zip": whole[:-30]})
    for name, cause in [("notes.md", "not an export"), (".", "Name a file"), ("no/x", "exists")]:
        with pytest.raises(InputError, match=cause):
            memory.export(name)
    for name, cause in [("notes.md", "not a whole"), ("cut.zip", "not a whole"), ("x", "No such")]:
        with pytest.raises(InputError, match=cause):
            memory.import_(name)
    assert (tmp_path / "notes.md").read_text() == "Mine."
    assert not list(tmp_path.glob(".*.tmp"))


def test_a_pipe_is_refused_as_a_pipe(memory):
    with pytest.raises(InputError, match="stdout"):
        memory.export("-")
    assert "from a pipe" in run("mem", "import", "/dev/stdin", status=2, input=b"PK").stderr


@pytest.mark.slow
def test_outside_a_repository_the_archive_names_the_project(memory, tmp_path):
    memory.add("One.")
    assert "2 events" in run("mem", "export", "shop.zip", "--project", "shop").stdout
    env = {"POIMEN_HOME": str(tmp_path / "there")}
    assert mem("import", "shop.zip", env=env)["project"] == "shop"
    assert mem("import", "shop.zip", "--project", "other", env=env)["records"] == 1


def test_a_hook_knows_an_imported_lesson_at_once(memory, there, move, tmp_path):
    memory.teach(missing("yaml"), "pip install pyyaml")
    move(memory, there)
    [known] = LessonReader(tmp_path / "there", "shop").for_error(Failure(missing("yaml")))
    assert known.fix == "pip install pyyaml"
