"""What each real agent learns through `mem install`, and what its model is then told."""

import re

import pytest

from tests.integrations.fake_agents import wait_for_spool
from tests.real_agents.model import ToolCall
from tests.real_agents.programs import PROGRAMS

WRONG, RIGHT = "git log --one-line", "git log --oneline"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_corrected_mistake_is_in_the_brief_is_held_and_is_answered(real_agent, shop, home, name):
    agent = real_agent(name)
    agent.mem("install", name, cwd=shop)
    agent.trust_hooks(shop)
    agent.mem("add", "The staging database is called marigold.", cwd=shop)
    assert _hooks_check(agent, shop).endswith("it has not fired yet")

    # A shape is held only once it has failed in two conversations.
    for steps in ([WRONG], [f"{WRONG} -3", f"{RIGHT} -3"]):
        assert "[mem]" not in agent.talk(shop, *map(agent.shell, steps))[-1]
        wait_for_spool(home)

    brief = agent.mem("brief", cwd=shop)["text"]
    mistake, question = f"{WRONG} -5", "What is the staging database called?"
    start, held, failed, searched = agent.talk(
        shop, agent.shell(mistake), agent.shell(mistake), agent.mcp("search", query=question)
    )
    assert brief in start
    assert f"Use `{RIGHT}`, not `{WRONG}`" in brief
    assert "Poimen held this command" not in start
    assert re.search(f"(?s)Poimen held this command.*Corrected: {RIGHT} -5", held)
    assert "fatal: unrecognized" not in held
    assert "This error has been seen before" not in held
    assert re.search(f"(?s)This error has been seen before.*Corrected: {RIGHT} -5", failed)
    assert ("marigold" in failed, "marigold" in searched) == (False, True)
    wait_for_spool(home)
    assert "it last fired at 2" in _hooks_check(agent, shop)


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_installation_for_the_user_works_in_any_project_until_it_is_removed(
    real_agent, shop, name
):
    agent = real_agent(name)
    agent.mem("install", name, "--user", cwd=agent.home)
    agent.trust_hooks(shop)
    (shop / "error.txt").write_text("ModuleNotFoundError: No module named 'yaml'")
    agent.mem("teach", "--fix", "pip install pyyaml", "--file", "error.txt", cwd=shop)
    agent.mem("add", "The staging database is called marigold.", cwd=shop)
    start, searched = agent.talk(shop, agent.mcp("search", query="staging database"))
    assert ("pip install pyyaml" in start, "marigold" in searched) == (True, True)
    agent.mem("uninstall", name, "--user", cwd=agent.home)
    [start] = agent.talk(shop)
    assert not re.search("pyyaml|poimen_+search", start)


def _hooks_check(agent, folder):
    [check] = [
        check for check in agent.mem("doctor", cwd=folder)["checks"] if check["name"] == "hooks"
    ]
    return check["detail"]


def test_a_sub_agent_of_opencode_is_briefed_and_is_no_second_conversation(real_agent, shop, home):
    agent = real_agent("opencode")
    agent.mem("install", "opencode", cwd=shop)
    (shop / "error.txt").write_text("ModuleNotFoundError: No module named 'yaml'")
    agent.mem("teach", "--fix", "pip install pyyaml", "--file", "error.txt", cwd=shop)
    task = ToolCall("task", {"description": "Log", "prompt": "Help.", "subagent_type": "general"})
    requests = agent.talk(shop, agent.shell(WRONG), task, agent.shell(WRONG), agent.shell(RIGHT))
    assert ("Do the work." in requests[2], "pip install pyyaml" in requests[2]) == (False, True)
    wait_for_spool(home)
    lessons = agent.mem("lessons", cwd=shop)["lessons"]
    assert [lesson["seen"] for lesson in lessons if RIGHT in lesson["fix"]] == [1]
