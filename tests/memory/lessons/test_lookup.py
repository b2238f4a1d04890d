import shutil

import pytest

from memory_pipeline import InputError, Memory, signature
from memory_pipeline.memory.lessons import index_access
from memory_pipeline.memory.lessons.classification import classifier
from memory_pipeline.memory.lessons.summaries import synthesize
from tests.support import every_file, write
from tests.support.failure_outputs import SAMPLES, missing

FROB = "starting\n~~ widget {} is sulking ~~\nerror: the run went badly at night\n"
FROB_RULES = "[frob]\ncause = '^~~ widget'\nnoise = ['went badly']\nmarks = ['~~ widget']\n"


def grades(matches):
    return [(match.match, match.fix) for match in matches]


def test_a_fresh_lesson_is_the_fix_for_its_error_anywhere(memory, embedder):
    taught = memory.teach(missing("yaml"), fix="pip install pyyaml")
    [match] = memory.lookup(missing("yaml", "/ci/other"), floor=0.7)
    assert (match.id, match.match, match.fix) == (taught.id, "exact", "pip install pyyaml")
    assert (match.signature, match.tool) == (signature(missing("yaml")).signature, "python")
    assert embedder.embedded == []


def test_a_look_alike_is_a_hint_that_shows_its_difference(memory):
    memory.teach(missing("yaml"), fix="pip install pyyaml")
    [match] = memory.lookup(missing("toml"))
    assert (match.match, match.difference) == ("family", "that had 'yaml' where this has 'toml'")
    assert memory.lookup(missing("toml"), floor=0.7) == []
    assert memory.lookup(SAMPLES["curl"].text()) == []


def test_search_is_the_last_resort_and_only_when_asked_for(memory):
    memory.teach("psql: error: connection to the database server was refused", fix="Start it.")
    reworded = "OperationalError: the database server refused the connection"
    assert memory.lookup(reworded) == []
    [match] = memory.lookup(reworded, similar=True)
    assert (match.match, match.confidence < 0.7) == ("similar", True)
    assert memory.lookup(SAMPLES["javac"].text(), similar=True) == []


@pytest.mark.parametrize("output", ["AssertionError", "exit status 1"])
def test_a_bare_error_is_never_an_exact_match(memory, output):
    assert "family at best" in memory.teach(output, fix="Pray.", tool="go").warnings[0]
    assert grades(memory.lookup(output)) == [("family", "Pray.")]
    assert memory.lookup(tool="go") == []


def test_each_of_several_errors_finds_its_fix_but_a_part_of_a_lesson_does_not(memory):
    os, io, fmt = (f"a.go:1:2: undefined: {name}\n" for name in ("os", "io", "fmt"))
    memory.teach(os, fix="import os")
    memory.teach(io + fmt, fix="import both")
    assert grades(memory.lookup(fmt + os + io)) == [
        ("exact", "import both"),
        ("exact", "import os"),
    ]
    assert {match.match for match in memory.lookup(io)} == {"family"}


def test_teaching_again_adds_nothing_and_another_fix_is_a_rival(memory):
    first = memory.teach(missing("yaml"), fix="pip install pyyaml")
    assert memory.teach(missing("yaml", "/else/where"), fix="pip install pyyaml").id == first.id
    assert memory.teach(missing("yaml"), fix="uv add pyyaml").id != first.id
    assert len(memory.lookup(missing("yaml"))) == 2


def test_a_tool_alone_lists_its_lessons_here_and_in_global(memory, home):
    memory.teach(missing("yaml"), fix="here")
    memory.teach(SAMPLES["curl"].text(), fix="another tool")
    Memory(home, "global").teach(missing("toml"), fix="everywhere")
    Memory(home, "blog").teach(missing("lxml"), fix="another project")
    listed = memory.lookup(tool="python3")
    assert [(lesson.fix, lesson.project) for lesson in listed] == [
        ("here", "shop"),
        ("everywhere", "global"),
    ]
    assert grades(memory.lookup(missing("toml"))) == [("exact", "everywhere")]


@pytest.mark.slow
def test_a_lesson_is_searched_shown_and_forgotten_by_one_id(memory):
    id = memory.teach(missing("yaml"), fix="pip install pyyaml").id
    assert [hit.id for hit in memory.query("pyyaml")] == [id]
    assert "import yaml" in memory.show(id).lesson.evidence
    memory.forget(id)
    assert (memory.lookup(missing("yaml")), memory.query("pyyaml")) == ([], [])
    assert "--undo" in memory.teach(missing("yaml"), fix="pip install pyyaml").warnings[0]
    memory.forget(id, undo=True)
    assert grades(memory.lookup(missing("yaml"))) == [("exact", "pip install pyyaml")]
    assert memory.verify().ok


def test_secrets_never_reach_the_disk(memory, home):
    memory.teach(f"export TOKEN=hunter22\n{missing('yaml')}", fix="export API_KEY=swordfish9")
    stored = b"".join(every_file(home).values())
    assert b"yaml" in stored
    assert b"hunter22" not in stored
    assert b"swordfish9" not in stored


@pytest.mark.parametrize(
    ("output", "fix", "complaint"),
    [("", "x", "nothing to sign"), ("e", " ", "fix is empty"), ("e", "x" * 30_000, "20,000")],
    ids=["no output", "no fix", "long fix"],
)
def test_bad_teaching_is_refused_and_writes_nothing(memory, home, output, fix, complaint):
    with pytest.raises(InputError, match=complaint):
        memory.teach(output, fix=fix)
    assert not home.exists()


def test_a_project_s_rules_sign_its_old_lessons_again(memory, home, tmp_path):
    id = memory.teach(FROB.format("Bob"), fix="Cheer Bob up.").id
    assert memory.lookup(FROB.format("Ann"))[0].match == "exact"
    memory.rules(write(tmp_path, {"rules.toml": FROB_RULES}) / "rules.toml")
    with Memory(home, "shop") as other_client:
        assert other_client.signature(FROB.format("Ann")).tool == "frob"
        assert "exact" not in {match.match for match in other_client.lookup(FROB.format("Ann"))}
        assert [
            (lesson.id, lesson.match) for lesson in other_client.lookup(FROB.format("Bob"))
        ] == [(id, "exact")]
    assert Memory(home, "blog").rules() == []
    assert memory.verify().ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[frob", "Cannot read .*toml"),
        ("noise = ['x']", "is not a table"),
        ("[frob]\nnoize = ['x']", "Did you mean 'noise'"),
        ("[frob]\nnoise = ['(']", "not a regular expression"),
        ("[frob]\ncause = ['.*']", "matches an empty line"),
        ("[frob]\nmarks = [3]", "Bad value"),
    ],
)
def test_bad_rules_are_refused_and_the_old_ones_stay(memory, tmp_path, text, complaint):
    write(tmp_path, {"good.toml": FROB_RULES, "bad.toml": text})
    good = memory.rules("good.toml")
    with pytest.raises(InputError, match=complaint):
        memory.rules("bad.toml")
    assert memory.rules() == good


def test_a_new_algorithm_signs_old_lessons_again_and_keeps_their_ids(memory, monkeypatch):
    with monkeypatch.context() as older:
        for module in (classifier, index_access):
            older.setattr(module, "VERSION", module.VERSION + 1)
        older.setattr(classifier, "RULES", ())
        output = "ERROR: Could not find a version of x-y\nERROR: No matching distribution for x-y"
        id = memory.teach(output, fix="Log in.").id
        before = memory.show(id).lesson.signature
    [match] = memory.lookup(output)
    assert (match.id, match.match) == (id, "exact")
    assert match.signature != before


@pytest.mark.slow
def test_lessons_come_back_from_the_log_alone(memory, home):
    id = memory.teach(missing("yaml"), fix="pip install pyyaml").id
    before = memory.lookup(missing("yaml"))
    shutil.rmtree(home / "index")
    assert memory.rebuild().parity.ok
    assert memory.lookup(missing("yaml")) == before
    assert memory.vault().files[0].path.endswith(f"lessons/python/{id}.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    ["UPDATE causes SET key = 'x'", "UPDATE lessons SET causes = '[]'", "DELETE FROM lessons"],
)
def test_parity_covers_lessons(memory, store, damage):
    memory.teach(missing("yaml"), fix="pip install pyyaml")
    with store.writing() as index:
        index.database.run(damage)
    assert not memory.verify().ok
    assert not memory.rebuild().drift.ok
    assert memory.lookup(missing("yaml"))[0].match == "exact"


def test_synthesis_keeps_one_summary_a_tool_and_withdraws_at_once(memory, store):
    def summaries():
        return {hit.source: hit.text for hit in memory.query("failures", levels=["L2"])}

    yaml = memory.teach(missing("yaml"), fix="pip install pyyaml")
    memory.teach(missing("cv2"), fix="pip install opencv-python")
    curl = memory.teach(SAMPLES["curl"].text(), fix="Log in.")
    assert (synthesize(store), synthesize(store)) == (2, 0)
    assert "pyyaml" in summaries()["lessons:python"]
    memory.forget(yaml.id)
    memory.forget(curl.id)
    [(source, text)] = summaries().items()
    assert (source, "pyyaml" in text, "opencv" in text) == ("lessons:python", False, True)
