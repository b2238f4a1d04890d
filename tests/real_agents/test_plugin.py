"""The plugin, as the real Claude Code validates, installs and runs it."""

import pytest

from tests.integrations.fake_agents import wait_for_spool
from tests.real_agents.model import ToolCall
from tests.support import BIN, ROOT

WRONG, RIGHT = "git log --one-line", "git log --oneline"


@pytest.fixture
def claude(real_agent, shop):
    """A user who has installed the plugin from the repository, and `mem` as pipx would."""
    agent = real_agent("claude")
    (agent.home / ".local/bin").mkdir(parents=True)
    (agent.home / ".local/bin/mem").symlink_to(BIN / "mem")
    agent.run(agent.executable, "plugin", "marketplace", "add", "./", cwd=ROOT)
    agent.run(agent.executable, "plugin", "install", "poimen@poimen", cwd=shop)
    return agent


@pytest.mark.parametrize("folder", [".", "deploy/claude-plugin"])
def test_claude_code_finds_the_marketplace_and_the_plugin_valid(real_agent, shop, folder):
    agent = real_agent("claude")
    done = agent.run(agent.executable, "plugin", "validate", "--strict", ROOT / folder, cwd=shop)
    assert "Validation passed" in done.stdout


@pytest.mark.parametrize("scope", [None, [], ["--user"]], ids=["alone", "project", "user"])
def test_each_event_counts_once_also_beside_mem_install(claude, shop, home, scope):
    if scope is not None:
        claude.mem("install", "claude", *scope, cwd=shop)
    claude.talk(shop, claude.shell(WRONG), claude.shell(RIGHT))
    wait_for_spool(home)
    start, failed = claude.talk(shop, claude.shell(f"{WRONG} -3"))
    assert start.count(f"- Use `{RIGHT}`, not `{WRONG}`") == 1
    assert failed.count("This error has been seen before") == 1
    wait_for_spool(home)
    report = claude.mem("report", cwd=shop)
    assert (report["failures"], report["briefs"], report["shown"]) == (2, 1, 1)


def test_the_plugins_server_answers(claude, shop):
    claude.mem("add", "The staging database is called marigold.", cwd=shop)
    server = "mcp__plugin_poimen_poimen"
    claude.arguments = lambda prompt: ["-p", prompt, "--allowedTools", server]
    _, searched = claude.talk(shop, ToolCall(f"{server}__search", {"query": "staging database"}))
    assert "marigold" in searched
