"""Lessons travel between clients through a server, and wait while it is away."""

import shutil
import signal
import sys

import pytest

from memory_pipeline import Memory
from memory_pipeline.config.locations import find_project, hook_folder
from memory_pipeline.domain.lessons import Lesson
from memory_pipeline.integrations.hook.messages import advise_on_failure
from memory_pipeline.memory.capture.spool import Action, SpoolItem
from memory_pipeline.memory.lessons.index_access import writing_lessons
from memory_pipeline.memory.lessons.writer import add_lesson
from memory_pipeline.memory.store_factory import open_stores
from tests.integrations.fake_agents import Claude
from tests.support import eventually, every_file, mem, repository, run, write
from tests.support.failure_outputs import missing
from tests.support.team_server import new_project, serving

pytestmark = pytest.mark.slow

YAML, TOML = missing("yaml"), missing("toml")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sharing")) as server:
        yield server


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setenv("POIMEN_PROJECT", name := new_project())
    return name


@pytest.fixture
def join(server, project, tmp_path, monkeypatch):
    """Become a member of the team, on a machine whose `poimen.toml` names the server."""

    def become(name, scope="write", **more):
        token = server.token({project: scope, **more}, name)
        home = write(tmp_path / name, {"poimen.toml": f'url = "{server.url}"\ntoken = "{token}"'})
        monkeypatch.setenv("POIMEN_HOME", str(home))
        return home

    return become


@pytest.fixture
def agent(tmp_path):
    return Claude(write(tmp_path / "shop", {"app.py": ""}))


def a_minute_passes(home):
    for mark in home.glob("team/*/spool/exchanged/*"):
        mark.unlink()


def cached(home, output=YAML):
    """What a hook would say, asked without starting anything."""
    item = SpoolItem(
        find_project(), Action("probe", "/", 0, command="pytest", exit=1, output=output)
    )
    return advise_on_failure(hook_folder(home), item, pytest.fail).text


@pytest.mark.slow
def test_what_one_agent_learns_is_told_to_anothers_with_its_author(server, project, join, agent):
    first = join("first")
    agent.fails()
    agent.passes("cat private-plans.txt")
    agent.passes("pip install pyyaml")
    agent.passes()
    team = server.caller(project)
    eventually(lambda: team.post("lookup", output=YAML)["matches"])

    second = join("second")
    agent.passes("ls")
    eventually(lambda: cached(second))
    assert "by first, confidence 0.75): Run `pip install pyyaml`" in agent.fails()
    agent.passes("pip install pyyaml")
    agent.passes()
    eventually(lambda: team.post("lookup", output=YAML)["matches"][0]["worked"] == 2)

    assert [folder.name for folder in (server.home / "log" / project).iterdir()] == ["learn"]
    assert not any(b"private-plans" in data for data in every_file(server.home).values())
    assert not [*first.glob("hook.log"), *second.glob("hook.log")]


@pytest.mark.slow
def test_offline_a_hook_answers_from_the_cache_and_its_lessons_wait(server, project, join, agent):
    team = server.caller(project)
    team.post("teach", output=YAML, fix="pip install pyyaml")
    home = join("traveller")
    mem("status")
    with server.away():
        assert "pip install pyyaml" in agent.fails()
        agent.passes("pip install pyyaml")
        agent.passes()
        agent.fails("make", TOML)
        agent.passes("pip install toml")
        agent.passes("make")
        eventually(lambda: "by traveller" in cached(home, TOML))
        found = mem("lookup", input=TOML.encode())
        assert "does not answer" in found["degraded"][0]
        assert mem("show", found["matches"][0]["id"])["lesson"]["commands"] == ["pip install toml"]
        taught = mem("teach", "--fix", "pip install rich", input=missing("rich").encode())
        assert "sent later" in taught["warnings"][0]
        run("mem", "query", "yaml", status=3)
    a_minute_passes(home)
    agent.passes("ls")
    eventually(lambda: len(team.post("lookup", tool="python")["matches"]) >= 2)
    eventually(lambda: team.post("lookup", output=missing("rich"))["matches"])
    assert team.post("lookup", output=TOML)["matches"][0]["author"] == "traveller"
    assert team.post("lookup", output=YAML)["matches"][0]["worked"] == 1
    assert not (home / "hook.log").exists()


@pytest.mark.slow
def test_a_hook_does_not_wait_for_a_server_that_hangs(server, project, join, agent):
    server.caller(project).post("teach", output=YAML, fix="pip install pyyaml")
    join("patient")
    mem("status")
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert "pip install pyyaml" in agent.fails()
        assert "does not answer" in Memory().lookup(YAML).degraded[0]
        assert "a moment ago" in Memory().lookup(YAML).degraded[0]
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_what_is_forgotten_or_no_longer_granted_leaves_the_cache(server, project, join):
    own, everyone = server.caller(project), server.caller("global")
    id = own.post("teach", output=YAML, fix="pip install pyyaml")["id"]
    general = everyone.post("teach", output=TOML, fix="pip install toml")["id"]
    home = join("member", **{"global": "read"})
    assert [match.project for match in Memory().lookup(TOML)] == ["global"]
    own.post("forget", id=id)
    join("member")
    Memory().status()
    assert (cached(home), cached(home, TOML)) == ("", "")
    own.post("forget", id=id, undo=True)
    join("member", **{"global": "read"})
    Memory().status()
    assert cached(home)
    assert cached(home, TOML)
    everyone.post("forget", id=general)


def test_a_readers_lessons_wait_for_a_token_that_may_write(server, project, join, tmp_path):
    join("reader", "read")
    check = [sys.executable, "-B", "app.py"]
    folder = repository(tmp_path / "work", {"app.py": "{}['till']"})
    run("mem", "run", "--", *check, status=1, cwd=folder)
    write(folder, {"app.py": "{}.get('till')"})
    assert mem("run", "--", *check, cwd=folder)["lessons"]
    assert "write scope" in mem("status")["degraded"][0]
    assert server.caller(project).get("status")["records"] == 0
    join("reader", "write")
    assert (mem("status")["records"], mem("resolve", "--fix", "Use `get`.")["degraded"]) == (
        1,
        [],
    )
    matches = server.caller(project).post("lookup", tool="python")["matches"]
    assert [match["fix"] for match in matches] == ["Use `get`."]


def test_a_lesson_that_the_server_refuses_is_counted_and_holds_up_no_other(server, project, join):
    join("member")
    [cache, _] = open_stores()
    with writing_lessons(cache) as index:
        add_lesson(cache, index, Lesson("0" * 16, TOML, "Edit it.", diff="+" * 99_999))
        add_lesson(cache, index, Lesson("1" * 16, YAML, "pip install pyyaml"))
    for _ in range(2):
        assert Memory().status().degraded[-1].endswith("refuses them: 1.")
    assert server.caller(project).post("lookup", output=YAML, floor=0.7)["matches"]
    assert Memory().lookup(TOML, floor=0.7)


@pytest.mark.slow
def test_a_cache_follows_a_server_that_was_restored_from_a_backup(server, project, join, tmp_path):
    join("member")
    Memory().teach(YAML, fix="pip install pyyaml")
    shutil.copytree(log := server.home / "log" / project, tmp_path / "backup")
    Memory().teach(TOML, fix="pip install toml")
    with server.away():
        shutil.rmtree(server.home / "index" / project)
        shutil.copytree(tmp_path / "backup", log, dirs_exist_ok=True)
    server.caller(project).post("teach", output=missing("rich"), fix="pip install rich")
    known = [Memory().lookup(output, floor=0.7) for output in (YAML, TOML, missing("rich"))]
    assert list(map(len, known)) == [1, 0, 1]


def test_many_lessons_arrive_page_by_page(server, project, join):
    team = server.caller(project)
    for start in range(0, 600, 100):
        lessons = [
            {"id": f"{n:016x}", "evidence": f"KeyError: 'k{n}x'", "fix": "Set it.", "tool": "app"}
            for n in range(start, start + 100)
        ]
        team.post("lessons", lessons=[{"lesson": lesson} for lesson in lessons])
    join("newcomer")
    assert len(Memory().lookup(tool="app")) == 600


def test_a_hook_reports_a_token_that_is_refused(join, agent):
    home = join("member")
    write(home, {"poimen.toml": (home / "poimen.toml").read_text()[:-3] + '00"'})
    assert agent.passes("ls") == ""
    eventually(lambda: (home / "hook.log").exists() and (home / "hook.log").read_text())
    assert "AuthenticationError" in (home / "hook.log").read_text()
