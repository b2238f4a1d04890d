"""Opt-in: these talk to a real model. `CONTRIBUTING.md` says how to run them."""

import os

import pytest

from memory_pipeline.agents.providers.model_config import AnthropicModel
from memory_pipeline.agents.roles import implement
from memory_pipeline.domain.agent_events import CallAnswered, CallFailed, CallIntended

LLAMA, KEY = os.environ.get("TEST_LLAMA_URL"), os.environ.get("TEST_ANTHROPIC_KEY")
TASK = "Create the file hello.txt with the one word hello in it. Then report."


@pytest.mark.skipif(not LLAMA, reason="opt-in: set TEST_LLAMA_URL")
def test_a_local_model_calls_a_tool_and_is_sent_its_result(bench):
    """A small model proves the protocol, and need not get the work right."""
    bench.model = AnthropicModel("local", base_url=LLAMA, max_tokens=400, stall_seconds=1200)
    bench.limits = {"tokens": 30_000, "seconds": 1800}
    decision = implement(bench.agent(), TASK).decision
    tools = [one.tool for one in bench.of(CallIntended) if one.tool]
    replies = [one for one in bench.of(CallAnswered) if one.usage]
    print(decision, tools, [one.usage for one in replies])
    assert (bench.of(CallFailed), bool(tools), len(replies) > 1) == ([], True, True)


@pytest.mark.skipif(not KEY, reason="opt-in, and costs money: set TEST_ANTHROPIC_KEY")
def test_claude_does_a_small_task(bench, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    bench.model = AnthropicModel(effort="low", thinking="adaptive")
    bench.limits = {"tokens": 60_000, "seconds": 300}
    done = implement(bench.agent(), TASK)
    assert done.success, done.changes
    assert (bench.worktree / "hello.txt").read_text().strip() == "hello"
    assert any(one.usage.cache_read_input_tokens for one in bench.of(CallAnswered) if one.usage)
