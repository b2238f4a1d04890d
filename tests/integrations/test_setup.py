"""`mem setup`, and `mem uninstall` for all agents."""

import json
import os
import pty
import shutil

import pytest

from tests.integrations.recordings import recording
from tests.support import closed_port, every_file, mem, repository, run, write

SETTINGS = {
    ".claude/settings.json": '{\n  "theme": "dark"\n}\n',
    ".codex/config.toml": '# My model\nmodel = "large"  # for now\n',
    ".gemini/settings.json": '{\r\n  // My theme\r\n  "ui": {"theme": "dark"},\r\n}\r\n',
    ".config/opencode/opencode.jsonc": '{\n  /* My model */\n  "model": "large"\n}\n',
}
HISTORIES = {
    ".claude/projects/shop": "claude-2.1.358",
    ".codex/sessions/2026/12/31": "codex-0.177.3",
    ".gemini/tmp": "gemini-0.72.0",
    ".local/share/opencode": "opencode-1.19.5",
}


@pytest.fixture(autouse=True)
def user(user_home, tmp_path, monkeypatch):
    """A user with no agent, not even on the PATH, who stands in the repository `shop`."""
    (programs := tmp_path / "bin").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.chdir(repository(tmp_path / "shop", {"a": ""}))
    return user_home


def with_histories(user, *places):
    for place in places or HISTORIES:
        recording(HISTORIES[place], user / place)
    return user


def answering(answer, *arguments, **options):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, answer)
        return run("mem", "setup", *arguments, stdin=terminal, **options)
    finally:
        os.close(keyboard)
        os.close(terminal)


def changed(done):
    return [
        change["agent"]
        for change in done["agents"]
        if any(file["changed"] for file in change["files"])
    ]


@pytest.mark.slow
def test_it_installs_and_mines_once_and_uninstall_gives_back_every_byte(user, home):
    before = every_file(with_histories(write(user, SETTINGS)))
    printed = run("mem", "setup", "--yes").stdout
    brief, top = printed.partition("is told:")[2].split("The mistakes that came most often")
    assert "Use `git log --oneline`, not `git log --one-line` (4 conversations)" in brief
    assert "seen in 4 conversations" in top
    for name, comment in zip(SETTINGS, ["dark", "# for now", "// My theme", "/* My"], strict=True):
        text = (user / name).read_text()
        assert (comment in text, "mem" in text) == (True, True)

    installed, log = every_file(user), every_file(home / "log")
    again = mem("setup", "--yes")
    assert (changed(again), again["mined"]["lessons"], again["mined"]["evidence"]) == ([], 0, 0)
    assert (every_file(user), every_file(home / "log")) == (installed, log)

    assert changed(mem("uninstall", "--dry-run")) == ["claude", "codex", "gemini", "opencode"]
    assert "`mem uninstall claude --user`" in run("mem", "uninstall", "claude").stderr
    assert every_file(user) == installed
    mem("uninstall")
    assert (every_file(user), mem("brief")["text"]) == (before, again["brief"]["text"])


@pytest.mark.slow
def test_it_shows_its_plan_and_changes_nothing_without_consent(user, home):
    before = every_file(with_histories(user, ".claude/projects/shop"))
    refusal = run("mem", "setup", input=b"y\n", status=2)
    assert "Add --yes" in refusal.stderr
    assert f"edit  {user}/.claude/settings.json" in refusal.stdout
    assert f"read  {user}/.claude/projects (2 files)" in refusal.stdout
    assert "Add --yes" in mem("setup", input=b"", status=2)["error"]
    assert "Nothing was changed" in answering(b"n\n", status=2).stderr
    assert changed(mem("setup", "--dry-run")) == ["claude"]
    assert (every_file(user), home.exists()) == (before, False)

    done = json.loads(answering(b"y\n", "--json", "--no-mine").stdout)
    assert (changed(done), done["mined"], done["dry_run"]) == (["claude"], None, False)
    assert changed(mem("setup", "--no-mine", input=b"")) == []


@pytest.mark.slow
def test_an_agent_is_found_by_its_program_and_none_is_no_fault(user, tmp_path):
    assert "Found none of Claude Code" in run("mem", "setup", input=b"").stdout
    assert (mem("setup", "--yes")["agents"], every_file(user)) == ([], {})
    (write(tmp_path, {"bin/gemini": ""}) / "bin/gemini").chmod(0o700)
    assert changed(mem("setup", "--yes")) == ["gemini"]


@pytest.mark.slow
def test_settings_that_do_not_parse_stop_no_other_agent(user):
    write(user, SETTINGS | {".claude/settings.json": '{"theme": '})
    for command in (["setup", "--yes"], ["uninstall"]):
        done = run("mem", *command, "--json", status=2)
        assert f"Cannot edit {user}/.claude/settings.json" in done.stderr
        assert changed(json.loads(done.stdout)) == ["codex", "gemini", "opencode"]
    assert (user / ".claude/settings.json").read_text() == '{"theme": '


def test_it_follows_the_variables_that_move_an_agents_history(user, tmp_path):
    moved = {"CODEX_HOME": str(tmp_path / "codex"), "XDG_DATA_HOME": str(tmp_path / "data")}
    recording("codex-0.101.0", tmp_path / "codex/archived_sessions")
    recording("opencode-1.19.5", tmp_path / "data/opencode")
    histories = mem("setup", "--dry-run", env=moved)["histories"]
    assert [history["agent"] for history in histories] == ["codex", "opencode"]


@pytest.mark.slow
def test_a_client_sends_no_history_to_its_team(user):
    with_histories(user, ".claude/projects/shop")
    url = f"http://127.0.0.1:{closed_port()}"
    done = run("mem", "setup", "--yes", "--json", env={"POIMEN_URL": url, "no_proxy": "127.0.0.1"})
    assert f"would go to {url}" in done.stderr
    assert (changed(result := json.loads(done.stdout)), result["mined"]) == (["claude"], None)
