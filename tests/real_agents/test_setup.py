"""`mem setup` and `mem mine`, on what the real agents have just written."""

import json

import pytest

from tests.integrations.fake_agents import wait_for_spool
from tests.real_agents.model import ToolCall
from tests.real_agents.programs import PROGRAMS
from tests.support import write

WRONG, RIGHT, REFUSED = "git log --one-line", "git log --oneline", "touch refused"
ASK = "Mend the report of the shop."
PROGRAM = 'import tomllib\nprint(tomllib.load(open("app.toml")))\n'
OLD, NEW = 'print(tomllib.load(open("app.toml")))', 'print(tomllib.load(open("app.toml", "rb")))'
# It fails at first, and from then on outlasts any wait.
STALLS = "test -e tried && exec sleep 20; touch tried; echo 'error: no lock file' >&2; exit 1"


def mending(agent, path):
    """Return the steps by which a model changes the program."""
    if agent.name == "codex":
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{OLD}\n+{NEW}\n*** End Patch"
        return [agent.tool("apply_patch", patch)]
    if agent.name == "opencode":
        change = {"filePath": path, "oldString": OLD, "newString": NEW}
        return [ToolCall("read", {"filePath": path}), ToolCall("edit", change)]
    change = {"file_path": path, "old_string": OLD, "new_string": NEW}
    if agent.name == "gemini":
        return [ToolCall("replace", change | {"instruction": "Open it as bytes."})]
    return [ToolCall("Read", {"file_path": path}), ToolCall("Edit", change)]


def forbid_touch(agent):
    rules = {
        "claude": {".claude/settings.json": '{"permissions": {"deny": ["Bash(touch:*)"]}}'},
        "codex": {".codex/rules/a.rules": 'prefix_rule(pattern=["touch"], decision="forbidden")'},
        "gemini": {
            ".gemini/policies/a.toml": '[[rule]]\ntoolName = "run_shell_command"\n'
            'commandPrefix = "touch"\ndecision = "deny"\npriority = 900\n'
        },
    }
    write(agent.home, rules.get(agent.name, {}))
    agent.environment["OPENCODE_PERMISSION"] = json.dumps({"bash": {"touch *": "deny"}})


def standings(agent, folder):
    lessons = agent.mem("lessons", "--all", cwd=folder)["lessons"]
    return sorted((lesson["kind"], lesson["seen"], lesson["worked"]) for lesson in lessons)


@pytest.mark.parametrize("name", PROGRAMS)
def test_setup_learns_from_a_history_and_counts_nothing_twice(real_agent, shop, home, name):
    agent = real_agent(name)
    forbid_touch(agent)
    notes = dict.fromkeys(("AGENTS.md", "CLAUDE.md", "GEMINI.md"), "Mind the quokka.")
    write(shop, {"app.py": PROGRAM, "app.toml": "port = 1", "stalls.sh": STALLS, **notes})
    impatience = {
        "claude": {"timeout": 1000},
        "codex": {"yield_time_ms": 250},
        "gemini": {"is_background": True},
        "opencode": {"timeout": 1000},
    }
    agent.talk(
        shop,
        *map(agent.shell, [WRONG, RIGHT, REFUSED, "python3 app.py"]),
        *mending(agent, str(shop / "app.py")),
        *map(agent.shell, ["python3 app.py", "sh stalls.sh", "mkdir locks"]),
        agent.shell("sh stalls.sh", **impatience[name]),
        prompt=ASK,
    )
    assert not (shop / "refused").exists()

    done = agent.mem("setup", "--yes", cwd=shop)
    assert [change["agent"] for change in done["agents"]] == [name]
    mined = done["mined"]
    assert (mined["projects"], mined["failures"], mined["warnings"]) == (["shop"], 3, [])
    assert f"Use `{RIGHT}`, not `{WRONG}`" in done["brief"]["text"]
    assert standings(agent, shop) == [("correction", 1, 1), ("technique", 1, 1)]
    messages = agent.mem("query", "shop quokka", "--level", "L0", "--tag", "user", cwd=shop)[
        "results"
    ]
    assert [hit["text"].strip('"') for hit in messages] == [ASK]

    agent.trust_hooks(shop)
    start, *_ = agent.talk(shop, *map(agent.shell, [f"{WRONG} -3", f"{RIGHT} -3"]))
    assert done["brief"]["text"] in start
    wait_for_spool(home)
    by_hook = standings(agent, shop)
    assert by_hook == [("correction", 2, 2), ("technique", 1, 1)]
    again = agent.mem("setup", "--yes", cwd=shop)
    assert (again["mined"]["failures"], standings(agent, shop)) == (4, by_hook)
    assert not any(file["changed"] for file in again["agents"][0]["files"])
