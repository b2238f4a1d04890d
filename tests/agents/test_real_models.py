"""Opt-in: these talk to a real model. `CONTRIBUTING.md` says how to run them."""

import os

import pytest

from memory_pipeline.agents.providers.model_config import AnthropicModel
from memory_pipeline.domain.agent_events import CallAnswered, CallFailed, CallIntended

LLAMA, KEY = os.environ.get("TEST_LLAMA_URL"), os.environ.get("TEST_ANTHROPIC_KEY")
TASK = "Create the file hello.txt with the one word hello in it. Then report."


@pytest.mark.skipif(not LLAMA, reason="opt-in: set TEST_LLAMA_URL")
def test_a_local_model_calls_a_tool_and_is_sent_its_result(harness):
    """A small model proves the protocol, and need not get the work right."""
    harness.model = AnthropicModel("local", base_url=LLAMA, max_tokens=400, stall_seconds=1200)
    harness.limits = {"tokens": 30_000, "seconds": 1800}
    decision = harness.agent().run("implementer", goal=TASK)
    tools = [event.tool for event in harness.of(CallIntended) if event.tool]
    replies = [event for event in harness.of(CallAnswered) if event.usage]
    print(decision, tools, [reply.usage for reply in replies])
    assert (harness.of(CallFailed), bool(tools), len(replies) > 1) == ([], True, True)


@pytest.mark.skipif(not KEY, reason="opt-in, and costs money: set TEST_ANTHROPIC_KEY")
def test_claude_does_a_small_task(harness, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    harness.model = AnthropicModel(effort="low", thinking="adaptive")
    harness.limits = {"tokens": 60_000, "seconds": 300}
    done = harness.agent().run("implementer", goal=TASK)
    assert done.outcome == "success", done.summary
    assert (harness.worktree / "hello.txt").read_text().strip() == "hello"
    assert any(
        event.usage.cache_read_input_tokens for event in harness.of(CallAnswered) if event.usage
    )
