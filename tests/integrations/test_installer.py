import json
import subprocess

import pytest

from memory_pipeline.integrations.agents import AGENTS
from tests.support import BIN, closed_port, every_file, mem, repository, run, write
from tests.support.failure_outputs import missing

pytestmark = pytest.mark.usefixtures("user_home")

FILES = {
    "claude": (".claude/settings.json", ".mcp.json"),
    "cursor": (".cursor/hooks.json", ".cursor/mcp.json"),
    "codex": (".codex/hooks.json", ".codex/config.toml"),
    "gemini": (".gemini/settings.json",),
    "opencode": (".opencode/plugins/poimen.js", "opencode.json"),
}
THEIRS = {
    ".claude/settings.json": '{\n\t"model": "é",\n\t"hooks": {\n\t\t"PostToolUse": [\n\t\t\t{\n'
    '\t\t\t\t"hooks": [\n\t\t\t\t\t{\n'
    '\t\t\t\t\t\t"command": "/opt/mem hook lint"\n\t\t\t\t\t}\n\t\t\t\t]\n'
    "\t\t\t}\n\t\t]\n\t}\n}\n",
    ".mcp.json": '\ufeff{\r\n  "mcpServers": {\r\n    "db": {}\r\n  }\r\n}\r\n',
    ".codex/config.toml": '# Mine\nmcp_servers.db.command = "db"\nmodel = "x"  # too\n',
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(repository(tmp_path / "my shop", {"src/a.py": ""}) / "src")
    return tmp_path / "my shop"


def installed(folder, name):
    """Return the commands of an agent's hooks, and its server's entry."""
    agent = AGENTS[name]
    hooks, servers = agent.open_settings(folder)
    return set(agent.hook_commands(hooks).values()), agent.server_entry_in(servers).values


@pytest.mark.slow
@pytest.mark.parametrize("agent", FILES)
def test_what_is_installed_runs_with_no_path_and_goes_without_a_trace(shop, agent, home):
    before = every_file(shop)
    planned = mem("install", agent, "--dry-run")["files"]
    assert planned == [{"path": str(shop / name), "changed": True} for name in FILES[agent]]
    assert every_file(shop) == before
    mem("install", agent)
    after = every_file(shop)
    assert not any(file["changed"] for file in mem("install", agent)["files"])
    assert every_file(shop) == after
    assert after.keys() - before.keys() == {shop / name for name in FILES[agent]}

    mem("teach", "--fix", "pip install pyyaml", input=missing("yaml").encode())
    [hook], server = installed(shop, agent)
    start = json.dumps({"hook_event_name": next(iter(AGENTS[agent].events))}).encode()
    bare = {"PATH": "/usr/bin:/bin"}
    assert b"pyyaml" in subprocess.check_output(hook, shell=True, input=start, env=bare)
    words = server["command"] if agent == "opencode" else [server["command"], *server["args"]]
    assert words == [str(BIN / "mem"), "mcp"]
    assert server["environment" if agent == "opencode" else "env"] == {"POIMEN_HOME": str(home)}

    mem("uninstall", agent)
    assert every_file(shop) == before


@pytest.mark.parametrize("agent", ["claude", "codex"])
@pytest.mark.slow
def test_all_else_in_the_settings_is_kept(shop, agent, tmp_path):
    write(shop, THEIRS)
    link = shop / FILES[agent][1]
    link.rename(tmp_path / "dotfile").chmod(0o640)
    link.symlink_to(tmp_path / "dotfile")
    before = every_file(shop)
    mem("install", agent)
    assert (link.is_symlink(), link.stat().st_mode & 0o777) == (True, 0o640)
    assert all(word in link.read_text() for word in ("poimen", "db"))
    mem("install", agent, "--project", "other")
    assert (shop / FILES[agent][0]).read_text().count(" hook --agent") == (
        5 if agent == "claude" else 4
    )
    mem("uninstall", agent)
    assert every_file(shop) == before


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude", ".mcp.json", '{"a": 1 "b": 2}'),
        ("claude", ".claude/settings.json", "[]"),
        ("claude", ".claude/settings.json", '{"hooks": {"PostToolUse": 3}}'),
        ("cursor", ".cursor/mcp.json", '{"mcpServers": []}'),
        ("gemini", ".gemini/settings.json", '{"hooks": []}'),
        ("opencode", "opencode.jsonc", '{"mcp": 1}'),
        ("opencode", ".opencode/plugins/poimen.js", "export const Mine = async () => ({})"),
        ("codex", ".codex/config.toml", "[a"),
        ("codex", ".codex/config.toml", b"\xff\xfe"),
    ],
)
@pytest.mark.slow
def test_settings_that_do_not_parse_are_left_as_they_are(shop, agent, name, text):
    before = every_file(write(shop, {name: text}))
    assert f"Cannot edit {shop / name}" in run("mem", "install", agent, status=2).stderr
    assert every_file(shop) == before


@pytest.mark.slow
def test_a_user_s_settings_are_in_their_home_or_where_they_moved_them(shop, user_home):
    mem("install", "claude", "--user")
    mem("install", "codex", "--user", env={"CODEX_HOME": str(user_home / "moved")})
    mem("install", "gemini", "--user", env={"GEMINI_CLI_HOME": str(user_home / "moved")})
    mem("install", "opencode", "--user", env={"XDG_CONFIG_HOME": str(user_home / "moved")})
    names = {str(path.relative_to(user_home)) for path in every_file(user_home)}
    assert names == {
        ".claude/settings.json",
        ".claude.json",
        "moved/hooks.json",
        "moved/config.toml",
        "moved/.gemini/settings.json",
        "moved/opencode/opencode.json",
        "moved/opencode/plugins/poimen.js",
    }


def faults(**options):
    return [check for check in mem("doctor", status=1, **options)["checks"] if not check["ok"]]


@pytest.mark.slow
def test_doctor_finds_each_fault_and_its_remedy_mends_it(shop, home):
    mem("add", "A note.")
    mem("install", "claude")
    assert {check["name"] for check in mem("doctor")["checks"]} == {
        "model",
        "log",
        "index",
        "sandbox",
        "services",
        "hooks",
    }

    settings = shop / FILES["claude"][0]
    settings.write_text(settings.read_text().replace("/bin/mem", "/gone/mem"))
    next(home.glob("index/*/*.sqlite")).write_bytes(b"rubbish" * 999)
    found = faults()
    assert [check["name"] for check in found] == ["index", "hooks"]
    for check in found:
        run(*check["remedy"].split("`")[1].split())
    assert mem("doctor")["ok"]

    [service] = faults(env={"PREFECT_API_URL": f"http://127.0.0.1:{closed_port()}/api"})
    assert "unset PREFECT_API_URL" in service["remedy"]
    offline = {"HF_HOME": str(home / "empty"), "HF_HUB_OFFLINE": "1"}
    assert [check["name"] for check in faults(env=offline)] == ["model"]
    log = next(home.glob("log/*/learn/latest.jsonl"))
    log.write_bytes(log.read_bytes().replace(b"A note", b"A lie!"))
    run("mem", "hook", input=b"{")
    assert [check["name"] for check in faults()] == ["log", "hooks"]


@pytest.mark.slow
def test_installing_again_moves_the_hook_and_the_server_alike(shop, monkeypatch):
    mem("install", "codex")
    config = shop / FILES["codex"][1]
    config.write_text(f"{config.read_text()}\n# Keep.\n[profile]\na = 1\n")
    monkeypatch.delenv("POIMEN_HOME")
    mem("install", "codex")
    [hook], server = installed(shop, "codex")
    assert ("env" in server, "POIMEN_HOME" in hook) == (False, False)
    mem("uninstall", "codex")
    assert config.read_text() == "# Keep.\n[profile]\na = 1\n"


def test_a_home_that_a_variable_moves_is_written_into_the_hook_and_the_server(shop, monkeypatch):
    monkeypatch.delenv("POIMEN_HOME")
    mem("install", "codex", env={"XDG_DATA_HOME": str(shop.parent / "data")})
    [hook], server = installed(shop, "codex")
    assert server["env"] == {"POIMEN_HOME": str(shop.parent / "data/poimen")}
    assert hook.startswith(f"env POIMEN_HOME={shop.parent}/data/poimen ")


def test_what_the_user_added_to_the_server_of_codex_stays(shop):
    own = '[mcp_servers.poimen]\nrequired = true\nenv_vars = ["MINE", "HF_HOME"]\n'
    write(shop, {".codex/config.toml": own})
    mem("install", "codex")
    _, server = installed(shop, "codex")
    assert (server["required"], server["env_vars"][0]) == (True, "MINE")
    assert [server["env_vars"].count(name) for name in ("HF_HOME", "XDG_DATA_HOME")] == [1, 1]


def test_opencode_s_server_goes_into_the_file_that_the_user_has(shop):
    before = every_file(write(shop, {"opencode.jsonc": '{\n  // Mine\n  "theme": "dark",\n}\n'}))
    mem("install", "opencode")
    assert not (shop / "opencode.json").exists()
    assert all(word in (shop / "opencode.jsonc").read_text() for word in ("// Mine", '"poimen"'))
    mem("uninstall", "opencode")
    assert every_file(shop) == before


@pytest.mark.parametrize("agent", FILES)
def test_an_agent_is_present_by_its_settings_or_by_its_program(user_home, monkeypatch, agent):
    adapter = AGENTS[agent]
    monkeypatch.setenv("PATH", str(user_home / "bin"))
    assert not adapter.is_present()
    (program := write(user_home / "bin", {agent: ""}) / agent).chmod(0o700)
    assert adapter.is_present()
    program.unlink()
    adapter.user_folder().mkdir(parents=True)
    assert adapter.is_present()
