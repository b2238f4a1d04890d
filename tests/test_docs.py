"""The examples in the README and the docs run."""

import os
import re
import shutil
import subprocess

import click
import pytest

import memory_pipeline
from memory_pipeline.cli.poimen.quickstart import stop_a_mistake
from memory_pipeline.config.settings import Settings
from memory_pipeline.server.app import ROUTES
from memory_pipeline.workflow.definition.board import read_board
from memory_pipeline.workflow.definition.starter import copy_sample
from tests.support import BIN, ROOT, closed_port, run, write
from tests.workflow.shop import Shop


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.fixture(autouse=True)
def starter_notes(notes):
    shutil.copytree(ROOT / "data/knowledge", notes, dirs_exist_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{one}.md"
            for one in ("cli", "failures", "lessons", "agents", "access", "custody")
        ),
    ],
)
def test_the_mem_commands_run(page, user_home):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [line for line in lines if line.startswith(("mem ", "echo "))]
    assert commands
    # There is no terminal for `mem setup` to ask in.
    commands = [re.sub("^mem setup", "mem setup --yes", line) for line in commands]
    if page == "README.md":  # Its reader is in the checkout, and has no notes yet.
        os.renames("notes", "data/knowledge")
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(
        ["sh", "-ec", "\n".join(commands)], env=env, stdin=subprocess.DEVNULL, check=True
    )


@pytest.mark.slow
def test_the_readme_s_story_is_what_the_quickstart_prints():
    printed = []
    stop_a_mistake(lambda lines: printed.extend(map(click.unstyle, lines)))
    [story] = blocks("README.md", "console")
    assert story.splitlines() == [line for line in printed if not line.startswith("[mem] Fix (")]


def test_the_python_example_runs(capsys):
    [example] = blocks("docs/python.md", "python")
    exec(example, {})
    assert "chat://42 Port 8080" in capsys.readouterr().out


@pytest.mark.slow
def test_the_prompt_examples_run(home, tmp_path, capsys):
    page = "docs/prompts.md"
    [document], [raw], [builder] = (blocks(page, one) for one in ("xml", "jinja", "python"))
    write(tmp_path, {home / "prompts/judge.poml": document, "raw.j2": raw})
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    said = subprocess.check_output(["sh", "-ec", "".join(blocks(page, "sh"))], env=env, text=True)
    assert "a payment system" in said
    assert "change to T0.2" in run("poimen", "prompt", "render", "judge", "--raw", "raw.j2").stdout
    exec(builder, {})
    assert "<tool-request" in capsys.readouterr().out


@pytest.mark.slow
def test_the_workflow_examples_run(tmp_path, user_home, capsys):
    page = "docs/workflows.md"
    [workflow, rubric], [board], [program] = (
        blocks(page, one) for one in ("yaml", "markdown", "python")
    )
    files = {
        "w.yaml": workflow.replace("verify:\n", "verify:\n  - rubric: r.yaml\n"),
        "r.yaml": rubric,
    }
    write(tmp_path, files | {"tasks/INDEX.md": board})
    assert "no-debugger" in memory_pipeline.Workflow.load("w.yaml").dump()
    assert [phase.id for phase in read_board(tmp_path).phases] == ["T0", "T1"]
    copy_sample(tmp_path / "sample")
    exec(program, {})
    assert capsys.readouterr().out.startswith("review [")


def test_the_five_minute_rule_gates_a_run(tmp_path, home, user_home):
    shop = Shop(tmp_path, home)
    script = blocks("docs/skills.md", "sh")[0]
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], env=env, cwd=shop.top, check=True)
    shop.define(
        {"*.governance": "told 'adds a dependency' && say failure No."}, budget={"attempts": 1}
    )
    assert "no-new-dependencies agent found: No." in shop.run().steps[0].reason


def test_every_export_and_setting_is_documented():
    for name in memory_pipeline.__all__:
        assert (
            f"`{getattr(memory_pipeline, name).__name__}" in (ROOT / "docs/python.md").read_text()
        )
    for key in Settings.__struct_fields__:
        assert f"| `{key}` |" in (ROOT / "docs/cli.md").read_text()


@pytest.mark.slow
def test_the_http_example_runs(tmp_path):
    [example], port = blocks("docs/api.md", "sh"), str(closed_port())
    script = f"trap 'kill $!; wait' EXIT\n{example.replace(':8080', f':{port}')}"
    env = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "POIMEN_SERVE_PORT": port,
        "no_proxy": "127.0.0.1",
    }
    done = subprocess.run(
        ["sh", "-ec", script], env=os.environ | env, capture_output=True, timeout=120
    )
    assert b'"source":"chat://42"' in done.stdout, done.stderr


def test_every_route_is_documented_with_its_scope_and_limit():
    page = (ROOT / "docs/api.md").read_text()
    rows = re.findall(r"^\| `(\w+) (/(?:memory|skills)\S*)` \|.*\| (\w+) \| (\w+) \|$", page, re.M)
    routes = [(one.request.method, one.request.route, one.scope, one.limit) for one in ROUTES]
    assert sorted(rows) == sorted(routes)
