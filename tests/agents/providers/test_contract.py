"""What holds for every `ModelProvider`."""

import json

import pytest

from memory_pipeline import InputError, ServiceError
from memory_pipeline.agents.providers.factory import open_provider
from memory_pipeline.agents.providers.model_config import CommandModel, ReplayModel
from memory_pipeline.domain.agent_events import AgentStarted
from tests.support import write
from tests.support.messages_api import report, use

DECISION = {"outcome": "failure", "summary": "Naïve \u2603"}
RECEIPT = {"content": [use("report", **DECISION)], "stop_reason": "tool_use"}


class Own:
    name, max_tokens = "mine", 100

    def __init__(self, *answers):
        self.answers = list(answers)

    def complete(self, call):
        assert (call.role, call.step, call.request["max_tokens"]) == ("implement", "T1", 100)
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return answer


@pytest.fixture(params=["anthropic", "command", "replay", "own"])
def provider(request, harness, tmp_path):
    harness.api.script.append(report(**DECISION))
    script = write(tmp_path, {"script.json": json.dumps({"T1/*": [RECEIPT]})}) / "script.json"
    models = {
        "anthropic": harness.model,
        "command": CommandModel(("printf", "%s", json.dumps(DECISION))),
        "replay": ReplayModel(str(script)),
    }
    return open_provider(models[request.param]) if request.param in models else Own(RECEIPT)


def test_its_reply_is_kept_under_its_name_and_read_as_a_decision(harness, provider):
    harness.provider = provider
    decision = harness.play()
    assert (decision.outcome, decision.summary) == tuple(DECISION.values())
    assert harness.blob(decision.receipt).keys() >= {"content", "stop_reason"}
    assert harness.of(AgentStarted)[0].model == provider.name


def test_a_service_error_is_tried_again_and_no_other_is(harness, waits):
    harness.provider = Own(ServiceError("Busy."), InputError("Wrong."), RECEIPT)
    decision = harness.play()
    assert (decision.fault, decision.summary, waits) == ("rejected", "Wrong.", [1])


@pytest.mark.parametrize(
    "receipt",
    [{}, {"content": "Hi", "usage": 3}, {"content": [{"type": "text"}], "stop_reason": "end_turn"}],
)
def test_a_receipt_is_stored_before_it_is_found_to_be_nonsense(harness, receipt):
    harness.provider = Own(receipt)
    decision = harness.play()
    assert (decision.fault, harness.blob(decision.receipt)) == ("unreadable", receipt)


def test_a_script_that_runs_out_says_so(harness, tmp_path):
    harness.model = ReplayModel(str(write(tmp_path, {"s.json": '{"T2/*": []}'}) / "s.json"))
    assert harness.play().summary == "The script has no reply 1 for T1/1/agent."
