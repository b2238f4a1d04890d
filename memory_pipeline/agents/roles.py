"""Start an agent in a role. The planner, the implementer and the judge are typed functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from memory_pipeline.agents.calling import Caller
from memory_pipeline.agents.loop import Heartbeat, Loop
from memory_pipeline.agents.providers import Call, ModelProvider
from memory_pipeline.agents.recall import NOTHING
from memory_pipeline.agents.shell import Shell
from memory_pipeline.agents.tools import Queue, Toolbox
from memory_pipeline.agents.transcript import Transcript
from memory_pipeline.domain.agent_events import Decision, Dispatch
from memory_pipeline.memory.lessons.results import Context
from memory_pipeline.prompts.registry import STAGE_OF, Registry, role_named
from memory_pipeline.prompts.renderer import Source


@dataclass(frozen=True)
class Agent:
    """All that one agent works with. Its worktree is the shell's."""

    provider: ModelProvider
    prompts: Registry
    shell: Shell
    transcript: Transcript
    step: str = ""
    attempt: int = 1
    variables: Mapping[str, Any] = field(default_factory=dict)
    system: str = ""
    raw: Source | None = None
    heartbeat: Heartbeat = lambda _: None
    queue: Queue | None = None

    def run(self, role: str, memory: Context = NOTHING, *, stage: str = "", **own: Any) -> Decision:
        """Work until a decision, or go on from where the transcript ends."""
        if self.transcript.decision:
            return self.transcript.decision
        role, has_own_tools = role_named(role), not self.provider.max_tokens
        place = {"step": self.step, "attempt": self.attempt, "own_tools": has_own_tools}
        variables = {**self.variables, **place, **_tiers(memory), **own}
        prompt = self.transcript.begin(
            lambda: self.prompts.render(role, variables, system=self.system, raw=self.raw),
            role,
            self.provider.name,
            is_sandboxed=self.shell.sandbox.is_on and not has_own_tools,
        )
        call = partial(
            Call,
            agent=self.transcript.agent,
            role=stage or STAGE_OF.get(role, role),
            step=self.step,
            attempt=self.attempt,
            worktree=self.shell.worktree,
        )
        caller = Caller(self.provider, self.transcript, call)
        toolbox = Toolbox(self.shell, self.transcript, self.queue)
        is_planner = role == "planner"
        loop = Loop(prompt, caller, toolbox, self.transcript, self.heartbeat, is_planner=is_planner)
        return loop.run()


class Plan(NamedTuple):
    dispatches: Sequence[Dispatch] | None
    """`None` if the planner stated no choice."""
    decision: Decision


class Implementation(NamedTuple):
    success: bool
    changes: str
    decision: Decision


class Judgement(NamedTuple):
    verdict: Literal["pass", "fail"]
    critique: str
    decision: Decision


def plan(
    agent: Agent, board: str, milestone: str, memory: Context = NOTHING, feedback: str = ""
) -> Plan:
    decision = agent.run("planner", memory, board=board, milestone=milestone, feedback=feedback)
    return Plan(decision.tasks if decision.outcome == "success" else (), decision)


def implement(agent: Agent, task: str, memory: Context = NOTHING) -> Implementation:
    decision = agent.run("implementer", memory, goal=task)
    return Implementation(decision.outcome == "success", decision.summary, decision)


def judge(agent: Agent, diff: str, test_logs: str, memory: Context = NOTHING) -> Judgement:
    """Nothing but a readable success is a pass."""
    decision = agent.run("judge", memory, diff=diff, test_logs=test_logs)
    return Judgement(
        "pass" if decision.outcome == "success" else "fail", decision.summary, decision
    )


def _tiers(memory: Context) -> dict[str, list[dict[str, str]]]:
    tiers = {"lessons": memory.tier_1, "notes": memory.tier_2, "reference": memory.tier_3}
    return {
        name: [{"source": item.source, "text": item.text} for item in items]
        for name, items in tiers.items()
    }
