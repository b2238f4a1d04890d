"""Registries, records, doc comments and stdin, from the file to the search."""

import json
import re

import pytest
import yaml

from memory_pipeline.cli.programs import MEM
from tests.support import ROOT, every_file, mem, run, texts, write
from tests.support.speed import first_is_quick

PORTS = """\
  - id: ports
    category: CI
    title: Ports
    tools: [Cargo, make]
    content: Use 8081.
"""
CACHE = "  - {id: 1.10, level: L1, title: Cache, content: Clear it on Sundays.}\n"
SECRET = "password=hunter2hunter2"


def counts(learned):
    return learned.files, learned.added, learned.unchanged, learned.superseded


def live(memory):
    return {hit.source: hit.text for hit in memory.query("anything", mode="semantic", limit=99)}


def lines(*records):
    return "".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in records)


def test_a_registry_s_entries_follow_their_file(memory, notes):
    write(notes, {"skills.yaml": f"skills:\n{PORTS}{CACHE}"})
    assert counts(memory.learn(notes)) == (1, 2, 0, 0)
    [hit] = memory.query("ports", tags=["ci"])
    assert (hit.source, hit.title, hit.level) == ("skills:///ports", "Ports", "L2")
    events = memory.status().events
    write(notes, {"skills.yaml": f"skills:\n{CACHE}{PORTS}"})
    assert (counts(memory.learn(notes)), memory.status().events) == ((1, 0, 2, 0), events)
    assert live(memory)["skills:///1.10"] == "Clear it on Sundays."
    write(notes, {"skills.yaml": f"skills:\n{PORTS.replace('8081', '9090')}"})
    assert counts(memory.learn(notes, dry_run=True)) == counts(memory.learn(notes)) == (1, 1, 0, 2)
    assert live(memory) == {"skills:///ports": "Use 9090."}
    assert memory.verify().ok
    (notes / "skills.yaml").unlink()
    assert (memory.learn(notes).superseded, live(memory)) == (1, {})


def test_other_yaml_is_passed_over_in_a_folder_and_is_text_when_named(memory, notes):
    others = {"cv.yaml": "skills:\n  - {id: 1, name: Go}", "chart.yml": "a: {{ b }\n  skills: ["}
    write(notes, others | {"a.md": "Note.", "data.jsonl": lines({"text": "Data."})})
    learned = memory.learn(notes)
    assert (learned.files, learned.skipped, learned.warnings) == (1, [], [])
    memory.learn(notes / "cv.yaml")
    assert others["cv.yaml"] in live(memory).values()


@pytest.mark.parametrize(
    ("broken", "reason"),
    first_is_quick(
        ("  - {id: [", "not valid YAML at line"),
        ('  - {id: a, content: "C:\\U99999999"}', "not valid YAML"),
        ("  - {id: a, title: b}", "line 7: The entry has no content"),
        ("  - {id: a, content: [b]}", "line 7: The content must be text"),
        ("  - {id: a, content: b, level: L9}", "line 7: 'L9' is not a level"),
        ("  - {id: ports, content: b}", "line 7: Line 2 has the same id"),
    ),
)
def test_a_broken_entry_is_named_and_keeps_its_record(memory, notes, broken, reason):
    memory.learn(write(notes, {"s.yml": f"skills:\n{PORTS}{CACHE}"}))
    [skipped] = memory.learn(write(notes, {"s.yml": f"skills:\n{PORTS}{broken}"})).skipped
    assert reason in skipped.reason
    assert live(memory).keys() == {"skills:///ports", "skills:///1.10"}


def test_a_tool_gets_the_entries_that_serve_it_even_without_a_model(memory, notes, embedder):
    memory.learn(write(notes, {"skills.yaml": f"skills:\n{PORTS}{CACHE}"}))
    embedder.available = False
    [item] = memory.context(tool="cargo", task="bake bread").tier_2
    assert (item.source, memory.context(tool="npm").tier_2) == ("skills:///ports", [])
    memory.forget(item.id)
    assert memory.context(tool="cargo").tier_2 == []


@pytest.mark.slow
def test_our_own_registry_loads_whole_and_names_real_commands_and_options(memory):
    entries = yaml.safe_load((ROOT / "data/skills.yaml").read_text())["skills"]
    learned = memory.learn(ROOT / "data/skills.yaml")
    assert (learned.added, learned.skipped, learned.warnings) == (len(entries), [], [])
    for entry in entries:
        for name, rest in re.findall(r"`mem (\w+)([^`]*)`", entry["content"]):
            options = {o for p in MEM.get_command(None, name).params for o in p.opts}
            assert set(re.findall(r"--[a-z-]+", rest)) <= options
    assert memory.context(tool="mem rebuild").tier_2[0].source == "skills:///rebuild"


def test_records_keep_their_fields_and_beir_s_id_is_their_source(memory, notes):
    own = {"text": "Use 8081.", "title": "Ports", "source": "chat://1", "level": "L2"}
    own |= {"tags": ["ci"], "meta": {"n": 1}, "author": "Ada"}
    beir = {"_id": "d7", "title": "", "text": "Tea\u2028at four.", "metadata": {"url": "u"}}
    content = lines(own, "", json.dumps(beir, ensure_ascii=False), {"text": "Bare."})
    file = write(notes, {"r.jsonl": content}) / "r.jsonl"
    assert counts(memory.learn(file)) == (1, 3, 0, 0)
    assert live(memory) == {"chat://1": "Use 8081.", "d7": beir["text"], str(file): "Bare."}
    shown = memory.show(memory.query("ports", tags=["ci"], levels=["L2"])[0].id)
    assert (shown.title, shown.meta) == ("Ports", {"author": "Ada", "n": 1})
    assert len(memory.vault().files) == 3
    assert (memory.learn(notes).superseded, counts(memory.unlearn(file))) == (0, (1, 0, 0, 3))


def test_a_bad_line_is_named_while_the_rest_loads_and_nothing_is_lost(memory, notes):
    file = write(notes, {"r.jsonl": lines({"text": "One."}, {"id": 2, "text": "Two."})}) / "r.jsonl"
    memory.learn(file)
    bad = ['{"text": "On', "[1]", {"body": "x"}, {"text": 5}, {"id": 2, "text": "x"}]
    file.write_text(lines({"id": 2, "text": "Deux."}, *bad))
    learned = memory.learn(file)
    reasons = ["2: It is not valid JSON", "3: It is not a JSON object", "4: It has no field 'text'"]
    reasons += ["5: The text must be a string", "6: Line 1 has the same id"]
    assert all(r in s.reason for r, s in zip(reasons, learned.skipped, strict=True))
    assert "stay until" in learned.warnings[0].reason
    assert sorted(live(memory).values()) == ["Deux.", "One."]
    file.write_text(lines({"id": 2, "text": "Deux."}))
    assert counts(memory.learn(file)) == (1, 0, 1, 1)


def test_a_folder_gives_doc_comments_only_when_asked_and_then_keeps_them(memory, notes):
    write(notes, {"a.md": "Note.", "src/lib.rs": "/// Adds.\nfn add() {}", "src/none.go": ""})
    assert memory.learn(notes).files == 1
    assert memory.learn(notes / "src", code=True).warnings == []
    write(notes, {"src/lib.rs": "/// Sums.\nfn add() {}", "other.py": '"""Not asked for."""'})
    assert counts(memory.learn(notes)) == (3, 1, 1, 1)
    assert texts(memory.query("add", levels=["L2"])) == ["fn add()\nSums."]
    assert "no text" in memory.learn(notes / "src/none.go").warnings[0].reason
    (notes / "src/lib.rs").unlink()
    assert memory.learn(notes).superseded == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.yaml", f"skills:\n- {{id: {SECRET}, title: {SECRET}, content: Log in with {SECRET}}}"),
        ("r.jsonl", lines({"_id": SECRET, "text": f"Use {SECRET}", "token": "hunter2hunter2"})),
        ("a.py", f'def f(password="hunter2hunter2"):\n    """Use {SECRET}"""'),
        ("a.go", f"// Use {SECRET}\npackage a"),
        ("a.md", f"---\naliases: {SECRET}\n---\nUse [[{SECRET}]]"),
    ],
)
def test_no_reader_lets_a_secret_reach_the_disk(memory, notes, home, name, content):
    learned = memory.learn(write(notes, {name: content, ".obsidian/app.json": ""}) / name)
    assert (learned.added, learned.redacted > 0) == (1, True)
    assert not any(b"hunter2" in stored for stored in every_file(home).values())


@pytest.mark.slow
def test_stdin_is_known_by_its_text_or_by_the_name_that_it_is_given():
    assert mem("learn", "-", "--dry-run", input=b"# Tea\n\nAt four.")["chunks"][0]["title"] == "Tea"
    assert [mem("learn", "-", input=b"At four.")["added"] for _ in range(2)] == [1, 0]
    assert mem("learn", "-", "--name", "ports", input=b"Use 8081.")["superseded"] == 0
    assert mem("learn", "-", "--name", "ports", input=b"Use 9090.")["superseded"] == 1
    assert "is empty" in run("mem", "learn", "-", "--name", "ports", input=b"", status=2).stderr
    status = mem("status")
    assert (status["records"], status["warnings"]) == (2, [])
    assert mem("unlearn", "stdin:///ports")["superseded"] == 1


@pytest.mark.parametrize(
    "damage", [b"skills:\n- id: a\n  contnet: Use 8081.\n", b"skills:\n" + bytes(99)]
)
def test_a_registry_that_is_damaged_in_a_folder_keeps_its_entries(memory, notes, damage):
    memory.learn(write(notes, {"s.yaml": "skills:\n- id: a\n  content: Use 8081.\n"}))
    learned = memory.learn(write(notes, {"s.yaml": damage}))
    assert (learned.superseded, len(learned.skipped), len(memory.query("8081"))) == (0, 1, 1)


def test_secrets_in_defaults_and_links_reach_no_file(memory, notes, home):
    code = 'def connect(password: str | None = "CorrectH0rse9"):\n    """Open it."""\n'
    write(
        notes, {"a.py": code, "v/.obsidian/app.json": "{}", "v/m.md": "password: [[CorrectH0rse9]]"}
    )
    assert memory.learn([notes / "a.py", notes / "v"]).files == 2
    assert b"CorrectH0rse9" not in b"".join(every_file(home).values())


def test_a_record_s_metadata_may_have_the_names_of_its_fields(memory, notes):
    memory.learn(
        write(notes, {"a.jsonl": '{"text": "Wombat.", "metadata": {"source": "wiki"}}'}) / "a.jsonl"
    )
    assert memory.show(memory.query("wombat")[0].id).meta == {"source": "wiki"}


def test_a_near_duplicate_from_a_file_names_the_file(memory, notes):
    memory.learn(write(notes, {"o.md": "The staging database listens on port 5432."}))
    [similar] = memory.add("The staging database listens on port 5433.").similar
    assert similar.file == str(notes / "o.md")
