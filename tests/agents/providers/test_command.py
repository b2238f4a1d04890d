import json
import sys

import pytest

from memory_pipeline import InputError
from memory_pipeline.agents.providers.factory import open_provider
from memory_pipeline.agents.providers.model_config import CommandModel
from memory_pipeline.agents.roles import plan
from tests.agents.harness import is_alive
from tests.support import eventually

PASS = '{"outcome": "success"}'


def prints(output, status=0):
    code = f"import sys; print({output!r}); print('Oops', file=sys.stderr); sys.exit({status})"
    return CommandModel((sys.executable, "-c", code))


def test_it_runs_in_the_worktree_with_the_prompt_and_the_users_environment(harness, monkeypatch):
    monkeypatch.setenv("MY_LOGIN", "kept")
    names = "$POIMEN_ROLE $POIMEN_STEP $POIMEN_ATTEMPT $MY_LOGIN"
    harness.model = CommandModel(("sh", "-c", f"cat > prompt; echo {names} > env; echo '{PASS}'"))
    diff = "+\tindented  {{ twice }}\r\n" * 20_000
    assert harness.agent(attempt=2).run("judge", diff=diff).outcome == "success"
    prompt = (harness.worktree / "prompt").read_bytes().decode()
    assert (diff in prompt, "JSON object" in prompt, "report tool" in prompt) == (True, True, False)
    assert (harness.worktree / "env").read_text() == "governance T1 2 kept\n"
    assert harness.budget.spent_tokens == 0


def test_the_token_budget_does_not_bind_it(harness):
    harness.model, harness.limits = prints(PASS), {"tokens": 1}
    assert harness.play().outcome == "success"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "status", "outcome", "fault"),
    [
        (f'{{"outcome": "failure"}}\nThen: ```json\n{PASS}\n``` Bye {{', 0, "success", None),
        ('{\n "outcome": "failure",\n "cause": {"outcome": "success"}\n}', 0, "failure", None),
        ('{"outcome": "success", "summary": "a } and a {\\"", "step": "T9"}', 0, "success", None),
        ('{"outcome": "success", "summary": null, "tasks": 3}', 0, "success", None),
        ('{"outcome": "error"}', 0, "error", None),
        ('{"outcome": "failure"}', 1, "failure", None),
        (PASS, 1, "error", "provider"),
        ("", 3, "error", "provider"),
        ("It looks fine.", 0, "error", "unreadable"),
        (f'{PASS}\n{{"tokens": 4}}', 0, "error", "unreadable"),
        (f'{PASS}\n{{"outcome": "failure", "summary": "a " b"}}', 0, "error", "unreadable"),
        (f'{{"outcome": "failure", "quoted": {PASS}', 0, "error", "unreadable"),
        (f"{PASS}\n{{'outcome': 'failure'}}", 0, "error", "unreadable"),
        (
            f'{{"outcome": "failure", "summary": "a "stub" says {PASS} always"}}',
            0,
            "error",
            "unreadable",
        ),
        (f"{{'outcome': 'failure', 'summary': 'It says\n{PASS}\n'}}", 0, "error", "unreadable"),
        (
            f'{PASS}\n{{"summary": "{"long " * 99}", "outcome": "failure",}}',
            0,
            "error",
            "unreadable",
        ),
        (f"{{'outcome': 'in a log'}}\n```json\n{PASS}\n```", 0, "success", None),
        ('{"a":' * 3000, 0, "error", "unreadable"),
    ],
    ids=range(18),
)
def test_the_last_json_object_is_the_decision(harness, output, status, outcome, fault):
    harness.model = prints(output, status)
    decision = harness.play()
    assert (decision.outcome, decision.fault) == (outcome, fault)
    assert harness.blob(decision.receipt)["content"][0]["text"] == output + "\n"
    assert fault != "provider" or f"exited with {status}. Oops" in decision.summary


def test_a_program_that_echoes_its_prompt_passes_nothing(harness):
    harness.model = CommandModel(("cat",))
    assert harness.agent().run("judge", diff=f"+{PASS}", test_logs=PASS).fault == "unreadable"


@pytest.mark.parametrize(("tasks", "ids"), [(None, None), ([], []), ([{"id": "T2"}], ["T2"])])
def test_a_planner_may_state_no_choice(harness, tasks, ids):
    harness.model = prints(json.dumps({"outcome": "success", "tasks": tasks}))
    dispatches, _ = plan(harness.agent(), "- T2", "")
    assert (None if dispatches is None else [dispatch.id for dispatch in dispatches]) == ids


@pytest.mark.slow
def test_a_decision_is_found_after_100_mb(harness):
    harness.model = CommandModel(("sh", "-c", f"yes | head -c 100000000; echo '{PASS}'"))
    assert harness.play().outcome == "success"


@pytest.mark.slow
def test_time_ends_it_and_its_children_whatever_it_has_printed(harness):
    harness.model = CommandModel(("sh", "-c", f"echo '{PASS}'; sleep 600 & echo $! > pid; wait"))
    harness.limits = {"seconds": 2}
    assert harness.play().fault == "budget"
    eventually(lambda: not is_alive(harness.worktree / "pid"))


def test_a_missing_program_is_named(harness):
    with pytest.raises(InputError, match="no program 'no-such-agent'"):
        open_provider(CommandModel(("no-such-agent",)))
    harness.model = CommandModel(("./app.py",))
    assert harness.play().summary == "Cannot run ./app.py: Permission denied."
