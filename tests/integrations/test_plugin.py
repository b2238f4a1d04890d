"""The plugin's files, and its hook beside that of `mem install`."""

import json
import subprocess
import tomllib

import pytest

from tests.integrations.fake_agents import YAML, Claude
from tests.support import ROOT, mem, repository, write

PLUGIN = ROOT / "deploy/claude-plugin"


class Plugin(Claude):
    flags = ("--agent", "claude", "--plugin")


@pytest.fixture
def shop(tmp_path, user_home, monkeypatch):
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    monkeypatch.chdir(folder := repository(tmp_path / "shop", {"a": ""}))
    return folder


def test_it_has_this_version_and_the_hooks_that_mem_install_writes(shop):
    def without_commands(path):
        return json.loads(path.read_text(), object_hook=lambda fields: fields | {"command": ""})

    mem("install", "claude")
    installed = without_commands(shop / ".claude/settings.json")
    assert without_commands(PLUGIN / "hooks/hooks.json") == installed
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((PLUGIN / ".claude-plugin/plugin.json").read_text())["version"] == version


@pytest.mark.slow
def test_it_leaves_an_event_only_to_a_hook_that_can_answer_it(shop):
    mem("teach", "--fix", "pip install pyyaml", input=YAML.encode())
    assert "pyyaml" in Plugin(shop).fails()
    mem("install", "claude")
    assert (Plugin(shop).fails(), Plugin(shop).starts()) == ("", "")

    settings = json.loads((shop / ".claude/settings.json").read_text())
    del settings["hooks"]["SessionStart"]
    [[hook]] = (entry["hooks"] for entry in settings["hooks"]["PostToolUseFailure"])
    hook["command"] = "/moved/mem hook --agent claude"
    write(shop, {".claude/settings.json": json.dumps(settings)})
    assert "pyyaml" in Plugin(shop).fails()
    assert "pyyaml" in Plugin(shop).starts()


def test_without_mem_it_says_so_at_the_start_and_fails_no_hook(tmp_path):
    def launch(command, event):
        return subprocess.run(
            [PLUGIN / "run-mem", command],
            input=json.dumps({"hook_event_name": event}),
            env={"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    start, later = launch("hook", "SessionStart"), launch("hook", "PreToolUse")
    assert "cannot find `mem`" in json.loads(start.stdout)["systemMessage"]
    assert (start.returncode, later.returncode, later.stdout, later.stderr) == (0, 0, "", "")
    assert "cannot find `mem`" in launch("mcp", "").stderr
