import json
from hashlib import sha256
from pathlib import Path

import pytest

from memory_pipeline import Memory
from memory_pipeline.skills.importer import import_paths
from memory_pipeline.skills.library import SkillLibrary
from memory_pipeline.skills.provenance import TokenReach
from tests.support import every_file, git, repository, run, write

FILES = {
    "AGENTS.md": "\ufeff# Rules\r\n\r\nUse tabs {{ always }}.\r\n".encode(),
    "web/CLAUDE.md": "Use npm.".encode("utf-16"),
    ".cursorrules": "Be brief.",
    ".cursor/rules/types.mdc": "---\ndescription:\nglobs: *.{ts,tsx},src/**\n---\nNo any.",
    ".cursor/rules/all.mdc": "---\nglobs: '*.py'\nalwaysApply: true\n---\nTest it.",
    ".cursor/rules/asked.mdc": "---\nalwaysApply: false\n---\nOn request.",
    ".claude/skills/ship/SKILL.md": "---\nname: ship\ndescription: For releases.\n"
    "disable-model-invocation: true\n---\nTag it.",
    ".claude/skills/plan/SKILL.md": "---\nname: plan\ndescription: Mine.\n---\nThink.",
    "empty/AGENTS.md": "\n",
    "binary/AGENTS.md": bytes(range(32)) * 9,
    "node_modules/x/AGENTS.md": "Not ours.",
    "README.md": "Not a rule.",
}
SEVERAL = """---
id: care
triggers: [plan.enter, governance.exit]
order: 3
enabled: false
parameters: [{name: depth, type: number, default: 2}]
---
Take care."""


@pytest.fixture
def library(home):
    return SkillLibrary(home, "shop")


def imported(library):
    return {id: skill for id, skill in library.read().skills.items() if skill.mode == "context"}


@pytest.mark.slow
def test_what_people_have_becomes_context_with_its_applicability_and_state(shop, library):
    write(shop.top, FILES)
    (shop.top / "CLAUDE.md").symlink_to("AGENTS.md")
    before = every_file(shop.top)
    report = json.loads(run("poimen", "skills", "import", ".", "--json", cwd=shop.top).stdout)
    found = imported(library)
    [renamed] = (id for id in found if id.startswith("plan-"))
    assert {id: skill.instructions for id, skill in found.items() if id != renamed} == {
        "agents": "# Rules\n\nUse tabs {{ always }}.",
        "web-claude": "This applies only to the files under web/.\n\nUse npm.",
        "cursorrules": "Be brief.",
        "types": "This applies only to files that match: *.{ts,tsx}, src/**\n\nNo any.",
        "all": "Test it.",
        "asked": "This applies only if the goal asks for @asked.\n\nOn request.",
        "ship": "When this applies: For releases.\n\n"
        "The files that it names are in .claude/skills/ship/.\n\nTag it.",
    }
    assert [id for id, skill in found.items() if not skill.enabled] == ["ship"]
    assert [entry["path"] for entry in report["skipped"]] == [
        "shop/binary/AGENTS.md",
        "shop/empty/AGENTS.md",
    ]
    assert (every_file(shop.top), library.read().skills["plan"].mode) == (before, "blocking")
    archived = {Path(path).name: Path(path).read_bytes() for path in report["archived"]}
    assert archived[sha256(FILES["AGENTS.md"]).hexdigest()] == FILES["AGENTS.md"]
    shop.run()
    assert [
        text in shop.prompt("A.1.implement") for text in ("Use tabs {{ always }}.", "Tag it.")
    ] == [True, False]


def test_our_own_materialized_skills_are_imported(memory, library, tmp_path):
    memory.teach("ModuleNotFoundError: No module named 'yaml'", "pip install pyyaml", tool="python")
    memory.materialize(tmp_path / "out")
    [skill] = import_paths(library, ["out"]).skills
    assert (skill.mode, "pip install pyyaml" in skill.instructions) == ("context", True)


def test_several_triggers_become_one_skill_each_and_overrides_follow(library, tmp_path):
    override = SEVERAL.replace("id: care", "id: ci\noverrides: care\nscope: ci")
    write(tmp_path, {"z.md": SEVERAL, "a.md": override})
    import_paths(library, ["a.md", "z.md"])
    assert {id: (skill.trigger, skill.overrides) for id, skill in imported(library).items()} == {
        "care-plan-enter": ("plan.enter", ""),
        "care-governance-exit": ("governance.exit", ""),
        "ci-plan-enter": ("plan.enter", "care-plan-enter"),
        "ci-governance-exit": ("governance.exit", "care-governance-exit"),
    }
    kept = {
        (skill.order, skill.enabled, skill.parameters[0].default, skill.instructions)
        for skill in imported(library).values()
    }
    assert kept == {(3, False, 2, "Take care.")}


def test_importing_again_stores_what_changed_and_keeps_what_the_user_did(library, tmp_path):
    write(tmp_path / "in", {f"{name}.mdc": name for name in "abc"})
    import_paths(library, ["in"])
    library.switch("a", enabled=False)
    library.remove("b")
    head = library.log.head()
    assert (import_paths(library, ["in"]).unchanged, library.log.head()) == (["a", "b", "c"], head)
    write(tmp_path / "in", {f"{name}.mdc": "New." for name in "abc"})
    report = import_paths(library, ["in"])
    assert ([skill.id for skill in report.skills], len(report.skipped)) == (["c"], 2)
    assert {id: skill.instructions for id, skill in imported(library).items()} == {
        "a": "a",
        "c": "New.",
    }


@pytest.mark.parametrize("done", range(3))
def test_an_interrupted_import_has_archived_first_and_is_finished_by_the_next(
    library, tmp_path, monkeypatch, done
):
    write(tmp_path / "in", {"a.mdc": "A.", "b.mdc": SEVERAL, "c.mdc": "C."})
    commits = iter([library.commit] * done)
    with monkeypatch.context() as patched:
        patched.setattr(library, "commit", lambda *events: next(commits, interrupt)(*events))
        with pytest.raises(KeyboardInterrupt):
            import_paths(library, ["in"])
    assert len(list(library.home.glob("blobs/shop/imported/*"))) == done + 1
    import_paths(library, ["in"])
    assert [skill.revision for skill in imported(library).values()] == [1] * 4


def interrupt(*_):
    raise KeyboardInterrupt


def test_nothing_is_imported_if_the_original_cannot_be_archived(library, tmp_path, home):
    write(tmp_path, {"AGENTS.md": "Rules.", home / "blobs": "In the way."})
    run("poimen", "skills", "import", "AGENTS.md", "--project", "shop", status=3)
    assert imported(library) == {}


def test_an_older_copy_in_a_nested_worktree_is_passed_over(shop, library):
    shop.git("worktree", "add", ".claude/worktrees/x")
    write(shop.top, {"AGENTS.md": "New.", ".claude/worktrees/x/AGENTS.md": "Old."})
    assert [skill.instructions for skill in import_paths(library, [str(shop.top)]).skills] == [
        "New."
    ]


def test_chosen_triggers_are_kept_and_an_id_comes_back(library, tmp_path):
    write(tmp_path, {"AGENTS.md": "Rules."})
    both = ["agents-plan-enter", "agents-quality-enter"]
    chosen = [(), ("plan.enter", "quality.enter"), (), ("implement.enter",)]
    for triggers, ids in zip(chosen, [["agents"], both, both, ["agents"]], strict=True):
        import_paths(library, ["AGENTS.md"], triggers)
        assert sorted(imported(library)) == ids


@pytest.mark.parametrize(
    ("matter", "expected"),
    [
        ("description: >\n  For\n  PDFs.", "When this applies: For PDFs."),
        ("description: Use when: PDFs\n  are read.", "Use when: PDFs are read."),
        ("paths:\n  - *.c\n  - [abc]*.h\napplyTo: [abc]*.py", "*.go, *.c, [abc]*.h, [abc]*.py"),
        ('alwaysApply: "true"\nenabled: false # for now', None),
    ],
)
def test_front_matter_that_is_not_quite_yaml_keeps_its_meaning(library, tmp_path, matter, expected):
    write(tmp_path, {"a.mdc": f"---\nglobs: *.go\n{matter}\n---\nRule."})
    [skill] = import_paths(library, ["a.mdc"]).skills
    assert (
        expected in skill.instructions
        if expected
        else (skill.instructions, skill.enabled) == ("Rule.", False)
    )


def test_a_rule_is_one_skill_from_any_clone_and_under_any_name(tmp_path, home):
    top = repository(tmp_path / "shop", {"AGENTS.md": "Use tabs."})
    library = SkillLibrary(home, "shop")
    import_paths(library, [str(top / "AGENTS.md")])
    git(tmp_path, "clone", "--quiet", top, "clone")
    for folder in (tmp_path / "clone", top.rename(tmp_path / "store")):
        import_paths(library, [str(write(folder, {"AGENTS.md": "Use spaces."}) / "AGENTS.md")])
    assert [id for id in library.read().skills if id.startswith("agents")] == ["agents"]
    assert b'"shop/AGENTS.md"' in (home / "log/shop/skills/latest.jsonl").read_bytes()


def test_a_tokens_limit_travels_with_its_skill(memory, home, tmp_path, embedder):
    reach = TokenReach("ada", reads_global=False)
    rule = write(tmp_path, {"AGENTS.md": "Use tabs."}) / "AGENTS.md"
    import_paths(SkillLibrary(home, "shop", reach=reach), [str(rule)])
    assert "agents is confined" in run("poimen", "skills", "list", "--project", "shop").stdout
    memory.export("shop.zip")
    with Memory(tmp_path / "new", "shop", embedder=embedder) as moved:
        moved.import_("shop.zip")
    assert SkillLibrary(tmp_path / "new", "shop").reach_of("agents") == reach
