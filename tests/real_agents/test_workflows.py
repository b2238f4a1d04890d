"""The real Claude Code and Codex as a workflow's agents, by their presets."""

import json

import pytest
import tomlkit
import yaml

from memory_pipeline.agents.providers.model_config import PRESETS
from tests.real_agents.model import ToolCall, text_of
from tests.support import BIN, ROOT, git, repository, write

SUCCESS = json.dumps({"outcome": "success", "summary": "Done."})
NOTE = "The staging database is called marigold."


@pytest.fixture(params=["claude", "codex"])
def agent(request, real_agent):
    agent = real_agent(request.param)
    (agent.home / "bin" / agent.name).symlink_to(agent.executable)
    return agent


def conversations(agent, *scripts):
    """Script one conversation after another. Give a list that gets each one's last request."""
    ends = []

    def succeed(request):
        ends.append(text_of(request))
        return SUCCESS

    agent.model.script[:] = [step for script in scripts for step in (*script, succeed)]
    return ends


def test_a_run_with_untracked_hooks_and_server_comes_to_an_accepted_result(agent, tmp_path):
    shop = repository(tmp_path / "shop", {"app.py": "colour = 1\n"})
    agent.mem("install", agent.name, cwd=shop)
    agent.trust_hooks(shop)
    if agent.name == "codex":  # The script calls a tool at once, and Codex would not wait for it.
        settings = tomlkit.parse((path := shop / ".codex/config.toml").read_text())
        settings["mcp_servers"]["poimen"]["required"] = True
        path.write_text(tomlkit.dumps(settings))
    note = agent.mem("add", NOTE, "--project", "till", cwd=shop)
    allowed = ["--allowedTools", "Bash(git log *)"] if agent.name == "claude" else []
    models = {
        "default": {"provider": "command", "preset": f"{agent.name}-read-only"},
        "implement": {"provider": "command", "preset": agent.name, "args": allowed},
    }
    workflow = {"version": 1, "models": models, "verify": [{"run": "test -e made"}]}
    write(shop, {"workflow.yaml": yaml.safe_dump(workflow)})
    untracked = git(shop, "status", "--porcelain")
    ends = conversations(
        agent,
        [agent.mcp("search", query="staging database")],
        [
            agent.shell("git log --one-line"),
            agent.shell("git log --oneline"),
            agent.shell("touch made"),
            agent.mcp("remember", text="The ledger closes at noon."),
        ],
        [agent.shell("touch spoiled")],
        [agent.mcp("forget", id=note["id"])],
    )

    def poimen(*arguments):
        done = agent.run(BIN / "poimen", *arguments, "--project", "till", "--json", cwd=shop)
        return json.loads(done.stdout)

    status = poimen("run", "--goal", "Make a file.", "--no-flow")
    poimen("accept", status["run"])

    planning, implementing, _, _ = ends
    assert f"[mem] {NOTE}" in planning
    assert "in project till" in implementing
    assert git(shop, "ls-files").split() == ["app.py", "made"]
    assert git(shop, "status", "--porcelain") == untracked
    assert agent.mem("query", "marigold", "--project", "till", cwd=shop)["results"]
    agent.mem("resolve", "--project", "till", cwd=shop)
    lessons = agent.mem("lessons", "--project", "till", cwd=shop)["lessons"]
    assert ["--oneline" in lesson["fix"] for lesson in lessons] == [True]


@pytest.mark.parametrize(("preset", "may_write"), [("claude", True), ("claude-read-only", False)])
def test_claudes_presets_allow_the_plugins_tools_too(real_agent, shop, preset, may_write):
    agent, server = real_agent("claude"), "mcp__plugin_poimen_poimen"
    (agent.home / "bin/mem").symlink_to(BIN / "mem")
    calls = [ToolCall(f"{server}__brief", {}), ToolCall(f"{server}__remember", {"text": NOTE})]
    ends = conversations(agent, calls)
    plugin = ("--plugin-dir", ROOT / "deploy/claude-plugin")
    agent.run(agent.executable, "Do it.", *PRESETS[preset][1:], *plugin, cwd=shop)
    assert ("Project shop has no brief" in ends[0], "Stored as" in ends[0]) == (True, may_write)
