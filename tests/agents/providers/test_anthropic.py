"""The real SDK against the scripted server."""

import json
import threading
import time
from email.utils import formatdate

import msgspec
import pytest

from memory_pipeline import InputError
from memory_pipeline.agents.providers.factory import open_provider
from memory_pipeline.agents.providers.model_config import AnthropicModel, Model
from memory_pipeline.domain.agent_events import (
    AgentStarted,
    CallAnswered,
    CallFailed,
    CallIntended,
    Usage,
)
from memory_pipeline.prompts.request import ModelRequest, text_block
from memory_pipeline.system.processes import Stopped
from tests.support import closed_port
from tests.support.messages_api import Refuse, Say, report, shell, text, use


@pytest.mark.parametrize(
    ("thinking", "sent"),
    [
        (None, None),
        ("adaptive", {"type": "adaptive"}),
        (2000, {"type": "enabled", "budget_tokens": 2000}),
    ],
)
def test_a_request_has_the_model_its_thinking_and_effort_and_caching(harness, thinking, sent):
    harness.model = AnthropicModel("claude-opus-5-6", "high", thinking, max_tokens=9000)
    harness.api.modes = {"adaptive", "enabled"}
    harness.play(report())
    [request] = harness.api.requests
    assert (request["model"], request["max_tokens"]) == ("claude-opus-5-6", 9000)
    assert (request.get("thinking"), request["output_config"]) == (sent, {"effort": "high"})
    assert request["cache_control"] == {"type": "ephemeral"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("thinking", "effort", "modes", "sent"),
    [
        ("disabled", None, {"disabled", "adaptive"}, ("disabled", None)),
        ("disabled", None, {"between_tools", "adaptive"}, ("between_tools", None)),
        ("disabled", None, {"adaptive"}, ("adaptive", "low")),
        ("disabled", "max", {"disabled", "adaptive"}, ("adaptive", "max")),
        ("disabled", None, set(), (None, None)),
        ("between_tools", None, {"disabled", "enabled"}, ("disabled", None)),
        ("between_tools", "high", {"adaptive"}, ("adaptive", "high")),
        (2000, None, {"adaptive"}, ("adaptive", None)),
        (2000, None, {"disabled"}, (None, None)),
        ("adaptive", None, {"disabled", "enabled"}, ("enabled", None)),
    ],
)
def test_thinking_that_a_model_refuses_gives_way_to_the_nearest_once(
    harness, thinking, effort, modes, sent
):
    harness.model, harness.api.modes = AnthropicModel(effort=effort, thinking=thinking), modes
    decision = harness.play(shell("true"), report())
    assert (decision.outcome, harness.budget.spent_tokens) == ("success", 240)
    for request in harness.api.requests[-2:]:
        mode = request.get("thinking", {}).get("type")
        assert (mode, request.get("output_config", {}).get("effort")) == sent
    assert harness.blob(decision.receipt)["thinking"] == request.get("thinking")


def test_a_server_that_wants_thinking_before_the_last_call_is_asked_without(harness):
    harness.model, harness.api.modes = AnthropicModel(thinking=2000), {"enabled"}
    refusal = Refuse(400, "messages.1.content.0.type: Expected `thinking`, but found `tool_use`.")
    assert harness.play(shell("true"), refusal, shell("true"), report()).outcome == "success"
    assert ["thinking" in request for request in harness.api.requests[-2:]] == [False, True]


@pytest.mark.parametrize(("longest", "budget"), [(9000, 4500), (1025, 1024), (1024, None)])
def test_thinking_shrinks_with_the_reply(harness, longest, budget):
    harness.model, harness.api.modes = AnthropicModel(thinking=12_000), {"enabled"}
    assert play_prompt(harness, max_tokens=longest).outcome == "success"
    [request] = harness.api.requests
    assert request.get("thinking", {}).get("budget_tokens") == budget


def test_thinking_shrinks_with_the_last_of_the_budget(harness):
    harness.model, harness.limits = AnthropicModel(thinking=12_000), {"tokens": 10_000}
    harness.api.modes = {"enabled"}
    assert harness.play(report()).outcome == "success"
    assert harness.api.requests[0]["thinking"]["budget_tokens"] < 10_000


def play_prompt(harness, **fields):
    prompt = ModelRequest("", [{"role": "user", "content": [text_block("Go.")]}], [], **fields)
    kept = harness.blobs.put("prompt", msgspec.json.encode(prompt))
    harness.record(AgentStarted("T1/1/agent", "implementer", "scripted", kept, False))
    return harness.play(Say([text(json.dumps({"outcome": "success"}))], "end_turn"))


def test_an_output_schema_is_put_in_the_form_that_the_api_takes(harness):
    schema = {
        "type": "object",
        "properties": {"outcome": {"$ref": "#/definitions/word"}},
        "definitions": {"word": {"type": "string", "maxLength": 9}},
    }
    config = {"format": {"type": "json_schema", "schema": schema}}
    assert play_prompt(harness, output_config=config).outcome == "success"
    sent = harness.api.requests[0]["output_config"]["format"]["schema"]
    assert sent["properties"] == {"outcome": {"$ref": "#/$defs/word"}}
    assert "maxLength: 9" in sent["$defs"]["word"]["description"]


def test_an_output_schema_with_no_such_form_is_refused_before_it_is_sent(harness):
    config = {"format": {"type": "json_schema", "schema": {"minimum": 1}}}
    decision = play_prompt(harness, output_config=config)
    assert (decision.fault, harness.api.requests) == ("rejected", [])
    assert "<output-schema>" in decision.summary


def test_usage_is_counted(harness):
    usage = Usage(10, 20, 300, 4000)
    harness.play(Say(report().content, usage=msgspec.to_builtins(usage)))
    assert (harness.of(CallAnswered)[0].usage, harness.budget.spent_tokens) == (usage, 730)


def test_transient_faults_are_tried_again_after_1_2_and_4_seconds(harness, waits):
    assert harness.play(Refuse(529), Refuse(429), Refuse(500), report()).outcome == "success"
    assert (waits, len(harness.api.requests), harness.budget.spent_tokens) == ([1, 2, 4], 4, 120)


def test_a_fourth_fault_ends_the_agent(harness, waits):
    decision = harness.play(*[Refuse(529, "Overloaded")] * 4, report())
    assert (decision.fault, decision.summary) == ("provider", "The API answered 529: Overloaded.")
    assert len(harness.api.requests) == 4


def test_retry_after_is_obeyed_unless_it_is_nonsense_or_outlasts_the_budget(harness, waits):
    harness.limits = {"seconds": 3000}
    headers = ["7", formatdate(time.time() + 1000, usegmt=True), "nan"]
    harness.play(*(Refuse(429, headers={"retry-after": header}) for header in headers), report())
    assert waits == [7, pytest.approx(1000, abs=200), 4]
    harness.events.clear()
    assert harness.play(Refuse(429, headers={"retry-after": "9000"}), report()).fault == "budget"


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_rejected_request_is_never_tried_again(harness, status):
    decision = harness.play(Refuse(status, "Not so."), report())
    assert (decision.fault, len(harness.api.requests)) == ("rejected", 1)
    assert f"{status}: Not so." in decision.summary


def test_a_wrong_key_is_named_and_never_shown(harness, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-wrong")
    assert "Check ANTHROPIC_API_KEY" in harness.play(report()).summary
    assert "sk-ant-wrong" not in repr(harness.events)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["cut", "stall", "overloaded"])
def test_a_broken_stream_is_paid_for_and_tried_again_and_runs_nothing(harness, waits, ending):
    harness.model = AnthropicModel(stall_seconds=2 if ending == "stall" else 300)
    broken = Say([use("run_command", command="touch ran")], ending=ending)
    assert harness.play(broken, report()).outcome == "success"
    assert harness.of(CallFailed)[0].tokens == harness.of(CallIntended)[0].tokens
    assert not (harness.worktree / "ran").exists()


def test_a_server_that_is_away_costs_nothing(harness, waits):
    harness.model = AnthropicModel(base_url=f"http://127.0.0.1:{closed_port()}")
    assert "connection to the API failed" in harness.play().summary
    assert (waits, harness.budget.spent_tokens) == ([1, 2, 4], 0)


@pytest.mark.slow
def test_a_reply_that_never_ends_is_hung_up_on_when_time_runs_out(harness):
    harness.play(report())  # So that the SDK is loaded.
    harness.events.clear()
    harness.limits = {"seconds": 3}
    assert harness.play(Say([text("Hm")], ending="drip")).fault == "budget"
    assert harness.api.hung_up.wait(30)


def test_a_stop_hangs_up(harness):
    harness.limits = {"stop": (stop := threading.Event())}
    with pytest.raises(Stopped):
        harness.play(lambda _: stop.set() or Say([text("Hm")], ending="drip"))
    assert harness.api.hung_up.wait(30)


@pytest.mark.parametrize("key", [None, " ", "sk-ant\nmore", "sk-\u201cquoted\u201d"])
def test_a_missing_or_mangled_key_is_one_line_before_any_work(monkeypatch, key):
    if key:
        monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    with pytest.raises(InputError, match=r"^ANTHROPIC_API_KEY [^\n]*$"):
        open_provider(AnthropicModel())


def test_a_local_server_needs_no_key(harness, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setattr("tests.support.messages_api.KEY", "no-key")
    harness.model = AnthropicModel(base_url=harness.api.url)
    assert harness.play(report()).outcome == "success"


@pytest.mark.parametrize(
    "wrong", [{"effort": "hard"}, {"thinking": 16_000}, {"base_url": "localhost"}, {"top_k": 1}]
)
def test_a_bad_model_setting_is_refused_by_name(wrong):
    with pytest.raises(msgspec.ValidationError, match=next(iter(wrong))):
        msgspec.convert({"provider": "anthropic", **wrong}, Model)
