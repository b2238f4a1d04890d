"""What the real hook says before a mistake: the brief, and a held command."""

import pytest

from memory_pipeline import Memory
from tests.integrations.fake_agents import YAML, Claude, wait_for_spool
from tests.support import every_file, mem, repository, write

WRONG, RIGHT = "git log --one-line", "git log --oneline"
REFUSAL = "fatal: unrecognized argument: --one-line"


@pytest.fixture
def talk(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := repository(tmp_path / "shop", {"app.py": ""}))
    return lambda name, **fields: Claude(folder, name, **fields)


@pytest.fixture
def twice(talk, home):
    """The same mistake in two conversations, of which only the later has corrected it."""
    talk("one").fails(WRONG, REFUSAL)
    talk("two").fails(f"{WRONG} -3", REFUSAL)
    talk("two").passes(f"{RIGHT} -3")
    wait_for_spool(home)


@pytest.mark.parametrize(
    ("event", "more"),
    [("SessionStart", {"source": "compact"}), ("SubagentStart", {"agent_id": "helper"})],
)
@pytest.mark.slow
def test_a_conversation_starts_with_the_brief_if_there_is_one(talk, event, more):
    assert talk("one").starts(event, **more) == ""
    mem("teach", "--fix", "pip install pyyaml", input=YAML.encode())
    assert talk("one").starts(event, **more) == mem("brief")["text"] != ""


@pytest.mark.slow
def test_one_conversation_s_failures_hold_nothing(talk, home):
    for agent in (talk("one"), talk("one", agent_id="helper")):
        agent.fails(WRONG, REFUSAL)
        agent.passes(RIGHT)
    wait_for_spool(home)
    assert talk("two").is_about_to(WRONG) == ""
    assert f"Corrected: {RIGHT} main" in talk("two").fails(f"{WRONG} main", REFUSAL)


def test_a_shape_is_held_once_a_conversation_and_the_report_says_so(talk, twice, home):
    agent = talk("three")
    assert "--oneline" in agent.starts()
    assert agent.is_about_to(f"cd . && {WRONG} a").endswith(f"Corrected: cd . && {RIGHT} a")
    assert (agent.is_about_to(WRONG), agent.is_about_to(RIGHT)) == ("", "")
    agent.passes(f"cd . && {RIGHT} a")
    assert talk("four").is_about_to(WRONG)
    wait_for_spool(home)
    report = mem("report")
    assert [report[name] for name in ("warnings", "held", "applied", "worked")] == [1, 2, 1, 1]


@pytest.mark.slow
def test_a_shape_that_has_passed_is_no_longer_held_or_in_the_brief(talk, twice, home):
    talk("three").passes(f"{WRONG} | head", REFUSAL)
    assert talk("four").is_about_to(WRONG)
    talk("five").passes(WRONG, "4e1f0c2 Start")
    wait_for_spool(home)
    assert (talk("six").is_about_to(WRONG), talk("six").starts()) == ("", "")


@pytest.mark.slow
def test_what_cannot_be_read_or_would_not_fail_is_never_held(talk, twice, home):
    lines = [
        f"{WRONG} <<EOF\na\nEOF",
        f"cat > a.sh <<EOF\n{WRONG}\nEOF",
        f"{WRONG} {'a' * 100_000}",
        f"{WRONG} 'a",
        f"echo '{WRONG}'",
        f"{WRONG} || {RIGHT}",
        f"{WRONG} | head",
        f"TOKEN=hunter22 {WRONG}",
    ]
    assert [talk("three").is_about_to(line) for line in lines] == [""] * len(lines)
    assert talk("three").is_about_to(WRONG)
    wait_for_spool(home)


@pytest.mark.slow
def test_a_pipe_is_held_if_it_would_pass_the_failure_on(talk, twice):
    assert talk("three").is_about_to(f"set -o pipefail; {WRONG} | head").endswith(f"{RIGHT} | head")


@pytest.mark.slow
@pytest.mark.parametrize(("is_edited", "worked", "failed"), [(False, 1, 1), (True, 2, 0)])
def test_a_fixer_has_failed_if_its_checker_then_fails_as_before(
    talk, home, is_edited, worked, failed
):
    error = "Would reformat: app.py\n1 file would be reformatted"
    for agent in (talk("one"), talk("two")):
        agent.fails("ruff format --check", error)
        agent.passes("ruff format")
        wait_for_spool(home)
    if is_edited:
        agent.edits("app.py", "a = 1", "a=1")
    agent.passes("git diff")
    agent.fails("ruff format --check", error)
    wait_for_spool(home)
    [lesson], report = Memory().lessons().lessons, Memory().report()
    assert (lesson.worked, lesson.failed) == (worked, failed)
    assert (report.applied, report.worked, Memory().verify().ok) == (1, worked - 1, True)


@pytest.mark.slow
def test_holding_can_be_switched_off(talk, twice, home):
    write(home, {"poimen.toml": "hold = false"})
    assert (talk("three").is_about_to(WRONG), bool(talk("three").starts())) == ("", True)


@pytest.mark.slow
def test_a_secret_in_a_correction_is_redacted_and_holds_nothing(talk, home):
    error = "deploy: error: the environment variable API_TOKEN is not set"
    for name in ("one", "two"):
        talk(name).fails("deploy web", error)
        talk(name).passes("API_TOKEN=hunter22x deploy web")
    wait_for_spool(home)
    assert [(listed.kind, listed.seen) for listed in Memory().lessons().lessons] == [
        ("correction", 2)
    ]
    assert talk("three").is_about_to("deploy web") == ""
    assert b"hunter22x" not in b"".join(every_file(home).values())


@pytest.mark.slow
def test_a_command_that_exits_0_is_not_interrupted_for_what_was_told_already(talk, twice):
    hidden = (f"{WRONG} 2>&1 | head", REFUSAL)
    assert [bool(talk("three").passes(*hidden)) for _ in range(2)] == [True, False]
    talk("four").starts()
    assert (talk("four").passes(*hidden), bool(talk("four").fails(WRONG, REFUSAL))) == ("", True)
