"""The examples in each release's manual still run."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from memory_pipeline import Workflow
from memory_pipeline.config.locations import home_owner
from memory_pipeline.config.settings import load_settings
from memory_pipeline.workflow.definition.board import read_board
from memory_pipeline.workflow.definition.starter import copy_sample
from tests.compatibility.release import RELEASES
from tests.support import BIN, ROOT, closed_port, repository, run, write
from tests.support.shop import Shop

KINDS = {
    "shell": ("sh", ""),
    "program": ("python", "memory_pipeline"),
    "workflow": ("yaml", r"^phases:"),
    "model": ("yaml", r"\A\{provider:"),
    "rubric": ("yaml", r"^criteria:"),
    "registry": ("yaml", r"\Askills:"),
    "front matter": ("yaml", r"\A---"),
    "records": ("json", r'\A\{"text"'),
    "rules": ("toml", r"\A\["),
    "settings": ("toml", r"\A\w+ ="),
    "board": ("markdown", r"\A- \[[ x]\]"),
    "poml": ("xml", r"\A<poml>"),
    "raw prompt": ("jinja", ""),
    # The remaining kinds are not input for Poimen, and are not run.
    "terminal output": ("console", ""),
    "kustomization": ("yaml", "kustomization"),
    "Authentik mapping": ("python", r"request\.user"),
}
"""How to recognise each kind of example: its language, and a pattern in its text."""

SHELL_COMMAND = re.compile(
    r"^cat .*<<'(\w+)'\n(?s:.*?)^\1$"
    r"|^(?:mem|poimen|echo|curl|until|git log|TOKEN=|\$EDITOR|\./\w+\.sh)(?:.*\\\n)*.*",
    re.M,
)
"""The commands to run. The others install software, or drive Docker, Kubernetes or Prefect."""

UNRUNNABLE = re.compile(
    r"mem learn http|--flow"  # These need Obsidian, or a Prefect server.
    r"|poimen run |poimen skills trigger|poimen accept RUN"  # These need a model.
    r"|--watch|mem serve --host"  # These never end.
)

OUTPUTS = {
    "0.1.0/api": '"source":"chat://42"',
    "0.1.0/cli": "Port 8080 is taken in CI; use 9090.",
    "0.1.0/failures": "pip install pyyaml",
    "0.1.0/prompts/05.python": "<tool-request",
    "0.1.0/python/01.python": "chat://42 Port 8080",
    "0.1.0/skills": "no-new-dependencies",
    "0.1.0/workflows/05.python": "review [",
}
"""Text that a page's shell commands, or a program, must print."""

NEEDS_A_RECORD = {"0.1.0/servers", "0.1.0/team"}
"""Pages whose reader has stored something already."""

EXAMPLES = sorted(path for path in RELEASES.glob("*/examples/**/*") if path.is_file())


def kind_of(path):
    for kind, (language, pattern) in KINDS.items():
        if path.suffix == f".{language}" and re.search(pattern, path.read_text(), re.M):
            return kind
    return None


def name_of(path):
    return path.relative_to(RELEASES).as_posix().replace("/examples", "", 1)


def of_kind(kind):
    return [path for path in EXAMPLES if kind_of(path) == kind]


def each(kind):
    return pytest.mark.parametrize("example", of_kind(kind), ids=name_of)


def page_script(page):
    """Return the runnable commands of all of a page's shell examples, in order."""
    text = "".join(path.read_text() for path in sorted(page.glob("*.sh")))
    commands = (match[0] for match in SHELL_COMMAND.finditer(text))
    return "\n".join(command for command in commands if not UNRUNNABLE.search(command))


PAGES = sorted({path.parent for path in of_kind("shell") if page_script(path.parent)})


def shell(script, folder):
    """Run a script until its first failure, with a free port for 8080, and return its stdout."""
    port = str(closed_port())
    env = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "EDITOR": "true",
        "POIMEN_SERVE_PORT": port,
        "no_proxy": "127.0.0.1",
    }
    script = "trap '[ -z \"$!\" ] || { kill $!; wait; }' EXIT\n" + script.replace(
        ":8080", f":{port}"
    )
    done = subprocess.run(
        ["sh", "-exc", script],
        cwd=folder,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path, user_home):
    """A repository with the files that the examples name."""
    folder = tmp_path / "shop"
    shutil.copytree(ROOT / "data/knowledge", folder / "notes")
    for name in ("knowledge", "example-skills"):
        shutil.copytree(ROOT / "data" / name, folder / "data" / name)
    files = {
        "src/cart.py": '"""The cart."""\n',
        "report.sh": "#!/bin/sh\necho '# Report'\n",
        "export.sh": """#!/bin/sh\necho '{"text": "A ticket."}'\n""",
    }
    for script in write(folder, files).glob("*.sh"):
        script.chmod(0o755)
    return repository(folder, {})


def test_every_release_has_examples_and_each_is_of_a_known_kind():
    versions = {path.name.removesuffix(".tar.gz") for path in RELEASES.glob("*.tar.gz")}
    assert {name_of(path).partition("/")[0] for path in EXAMPLES} == versions
    assert [name_of(path) for path in EXAMPLES if not kind_of(path)] == []
    assert [kind for kind in KINDS if not of_kind(kind)] == []
    assert OUTPUTS.keys() <= set(map(name_of, [*PAGES, *of_kind("program")]))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_shell_commands_of_a_page_run(page, project):
    if name_of(page) in NEEDS_A_RECORD:
        shell("mem teach --fix 'Retry.' <<END\nKeyError: 'port'\nEND", project)
    script = page_script(page).replace("--author dev", f"--author {home_owner().name}")
    # A deliberate change since 0.1.0: doctor exits with 1 until the user trusts the hooks in Codex.
    script = re.sub(r"(mem install codex.*\nmem doctor)", r"\1 | grep 'until you trust'", script)
    assert OUTPUTS.get(name_of(page), "") in shell(script, project)


@pytest.mark.slow
@each("program")
def test_a_python_program_runs(example, project):
    copy_sample(project / "sample")
    assert OUTPUTS.get(name_of(example), "") in shell(f"'{sys.executable}' '{example}'", project)


@pytest.mark.slow
@pytest.mark.parametrize(
    "example", [path for path in of_kind("shell") if "blocking" in path.read_text()], ids=name_of
)
def test_a_blocking_skill_gates_a_run(example, tmp_path, home, user_home):
    shop = Shop(tmp_path, home)
    shell(example.read_text(), shop.top)
    shop.define(
        {"*.governance": "told 'adds a dependency' && say failure No."}, budget={"attempts": 1}
    )
    assert "no-new-dependencies agent found: No." in shop.run().steps[0].reason


@pytest.mark.slow
@each("poml")
def test_a_poml_document_replaces_the_judges_prompt(example, home):
    write(home, {"prompts/judge.poml": example.read_text()})
    run("poimen", "prompt", "check")
    role = re.search(r"<role>(.*)</role>", example.read_text())[1]
    assert role in run("poimen", "prompt", "render", "judge").stdout


@pytest.mark.slow
@each("raw prompt")
def test_a_raw_prompt_renders(example):
    assert "change to T0.2" in run("poimen", "prompt", "render", "judge", "--raw", example).stdout


@each("workflow")
def test_a_workflow_loads_with_every_step(example):
    ids = re.findall(r"\bid: ([\w.]+)", example.read_text())
    assert ids
    assert re.findall(r"\bid: ([\w.]+)", Workflow.load(example).dump()) == ids


def load_workflow(folder, keys):
    phases = "phases: [{id: P, steps: [{id: A, goal: Do it.}]}]"
    write(folder, {"workflow.yaml": f"version: 1\n{phases}\n{keys}"})
    return Workflow.load(folder / "workflow.yaml")


@each("model")
def test_a_model_loads(example, tmp_path):
    write(tmp_path, {"replies.json": "{}"})
    provider = re.search(r"provider: \w+", example.read_text())[0]
    assert provider in load_workflow(tmp_path, f"models:\n  default: {example.read_text()}").dump()


@each("rubric")
def test_a_rubric_loads_with_every_criterion(example, tmp_path):
    write(tmp_path, {"rubric.yaml": example.read_text()})
    dumped = load_workflow(tmp_path, "verify: [{rubric: rubric.yaml}]").dump()
    assert all(id in dumped for id in re.findall(r"\bid: [\w-]+", example.read_text()))


@each("board")
def test_a_board_is_read_with_every_phase(example, tmp_path):
    write(tmp_path, {"tasks/INDEX.md": example.read_text()})
    phases = sorted(set(re.findall(r"\bT\d+", example.read_text())))
    assert [phase.id for phase in read_board(tmp_path).phases] == phases != []


@each("settings")
def test_settings_load(example, home):
    defaults = load_settings(home)
    assert load_settings(write(home, {"poimen.toml": example.read_text()})) != defaults


@each("rules")
def test_signature_rules_load(example, memory):
    tools = re.findall(r"^\[(\w+)\]", example.read_text(), re.M)
    assert [rule.tool for rule in memory.rules(example)] == tools


@pytest.mark.parametrize(
    ("example", "name", "body"),
    [
        pytest.param(path, name, body, id=name_of(path))
        for kind, name, body in [
            ("registry", "skills.yaml", ""),
            ("records", "records.jsonl", ""),
            ("front matter", "note.md", "A note."),
        ]
        for path in of_kind(kind)
    ],
)
def test_a_source_is_learned_with_its_labels(example, name, body, notes, memory):
    learned = memory.learn(write(notes, {name: example.read_text() + body}) / name, dry_run=True)
    assert (list(learned.skipped), list(learned.warnings)) == ([], [])
    first = learned.chunks[0]
    assert first.tags
    assert all(label in example.read_text() for label in (first.title, *first.tags))
