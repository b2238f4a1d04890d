"""What `mem doctor` finds out about the hooks that are installed."""

import json
import subprocess
import time
from functools import partial

import pytest

from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.install_checks import check_installations
from memory_pipeline.integrations.installer import install
from memory_pipeline.integrations.settings_file import SettingsFile
from tests.support import BIN, mem, repository, run, write


@pytest.fixture(autouse=True)
def shop(tmp_path, user_home, monkeypatch):
    monkeypatch.chdir(repository(tmp_path / "shop", {"a.py": ""}))
    return tmp_path / "shop"


def installed(name, user=False):
    return install(name, user=user, dry_run=False, project=None)


def cause(home):
    [found] = check_installations(home)
    return found.fault and found.fault.cause


def test_only_an_agent_s_own_event_counts_as_its_hook_firing(home, tmp_path):
    hook = installed("claude").hook
    installed("cursor")
    start = json.dumps({"hook_event_name": "SessionStart"}).encode()
    run("mem", "hook", input=start)
    subprocess.run(hook, shell=True, input=b"", check=True)
    assert [found.last_fired for found in check_installations(home)] == [None, None]

    before = time.time()
    subprocess.run(hook, shell=True, input=start, check=True)
    claude, cursor = check_installations(tmp_path / "the home of another shell")
    assert (before - 1 < claude.last_fired <= time.time(), cursor.last_fired) == (True, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "text", "said"),
    [
        ("claude", ".claude/settings.json", '{"disableAllHooks": true}', "switches hooks off"),
        ("codex", ".codex/config.toml", "[features]\nhooks = false\n", "switches hooks off"),
        ("codex", ".codex/config.toml", "", "until you trust them"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "hooks off"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["poimen"]}}', "off"),
    ],
)
def test_install_and_doctor_say_why_hooks_will_be_skipped(home, user_home, name, file, text, said):
    write(user_home, {file: text})
    assert said in run("mem", "install", name, "--user").stdout
    assert said in cause(home)


def test_the_nearest_of_claude_s_settings_decides_whether_hooks_are_off(home, user_home, shop):
    write(user_home, {".claude/settings.json": '{"disableAllHooks": true}'})
    assert str(user_home) in installed("claude").obstacle
    write(shop, {".claude/settings.local.json": '{"disableAllHooks": false}'})
    assert cause(home) is None


@pytest.mark.parametrize(
    ("rules", "is_trusted"),
    [
        ({"shop": "TRUST_FOLDER"}, True),
        ({"blog": "TRUST_PARENT"}, True),
        ({"sho": "TRUST_FOLDER"}, False),
        ({"": "TRUST_FOLDER", "shop": "DO_NOT_TRUST"}, False),
    ],
)
def test_gemini_s_trust_is_that_of_the_nearest_rule(user_home, tmp_path, rules, is_trusted):
    rules = {str(tmp_path / folder): level for folder, level in rules.items()}
    write(user_home, {".gemini/trustedFolders.json": json.dumps(rules)})
    assert (installed("gemini").obstacle is None) == is_trusted


@pytest.mark.parametrize("name", ["cursor", "codex"])
def test_what_the_first_release_installed_is_brought_up_to_date(home, shop, name):
    hook = {"command": f"{BIN}/mem hook --agent {name}", "timeout": 9}
    server = {"command": f"{BIN}/mem", "args": ["mcp"]}
    files = {
        "cursor": {
            "hooks.json": {"version": 1, "hooks": {"postToolUse": [hook]}},
            "mcp.json": {"mcpServers": {"poimen": server}},
        },
        "codex": {"hooks.json": {"hooks": {"PostToolUse": [{"hooks": [hook]}]}}},
    }[name]
    write(shop / f".{name}", {file: json.dumps(data) for file, data in files.items()})
    assert cause(home).endswith("has only a part of the set-up")
    installed(name)
    assert "a part" not in (cause(home) or "")
    assert (shop / f".{name}/hooks.json").read_text().count("hook --agent") == len(
        AGENTS[name].events
    )


@pytest.mark.parametrize(
    ("old", "new"), [("const TOOLS", "let TOOLS"), ('{"command"', "{\n  command")]
)
def test_a_plugin_that_is_not_today_s_is_reported_and_written_anew(home, shop, old, new):
    installed("opencode")
    plugin = shop / ".opencode/plugins/poimen.js"
    plugin.write_text((text := plugin.read_text()).replace(old, new))
    assert cause(home) == "OpenCode has only a part of the set-up"
    installed("opencode")
    assert (plugin.read_text(), cause(home)) == (text, None)


def test_a_hook_that_is_no_command_is_a_fault(home, shop):
    installed("claude")
    settings = shop / ".claude/settings.json"
    settings.write_text(settings.read_text().replace('"env ', "\"'env "))
    assert "is no command" in cause(home)


def test_in_the_user_s_home_an_installation_is_found_once(home, user_home, monkeypatch):
    monkeypatch.chdir(user_home)
    installed("claude", user=True)
    assert cause(home) is None


def test_what_an_agent_writes_during_an_install_is_kept(user_home, monkeypatch):
    path, changed_text = user_home / ".claude.json", SettingsFile.changed_text

    def after_a_write(file):
        if not path.exists():
            path.write_text('{"numStartups": 7}')
        return changed_text(file)

    monkeypatch.setattr(SettingsFile, "changed_text", after_a_write)
    install("claude", user=True, dry_run=False, project=None)
    assert json.loads(path.read_text()).keys() == {"numStartups", "mcpServers"}
    assert (user_home / ".claude/settings.json").stat().st_mode & 0o777 == 0o600


def test_neither_file_is_written_if_one_cannot_be(user_home):
    write(user_home, {".codex/blocker": ""})
    (user_home / ".codex/config.toml").symlink_to("blocker/config.toml")
    run("mem", "install", "codex", "--user", status=2)
    assert not (user_home / ".codex/hooks.json").exists()


@pytest.mark.slow
def test_cursor_is_answered_by_claude_codes_hook_only_if_it_has_none(user_home, shop):
    mem(
        "teach", "--fix", "pip install pyyaml", input=b"ModuleNotFoundError: No module named 'yaml'"
    )
    event = {"hook_event_name": "sessionStart", "workspace_roots": [str(shop)]}
    ask = partial(run, "mem", "hook", "--agent", "claude", input=json.dumps(event).encode())
    assert "pyyaml" in ask().stdout
    mem("install", "cursor", "--user")
    assert ask().stdout == ""


@pytest.mark.slow
@pytest.mark.parametrize("stdout", [">&-", ">/dev/full"])
def test_a_hook_that_cannot_reply_exits_0(stdout, monkeypatch):
    monkeypatch.setenv("POIMEN_RESIDENT", "off")
    mem(
        "teach", "--fix", "pip install pyyaml", input=b"ModuleNotFoundError: No module named 'yaml'"
    )
    event = b'{"hook_event_name": "SessionStart"}'
    run("/bin/sh", "-c", f"{BIN}/mem hook {stdout}", input=event)
