"""Ask the planner which of the ready steps to start."""

from collections.abc import Sequence
from typing import NamedTuple

from memory_pipeline.agents import roles
from memory_pipeline.agents.recall import NOTHING
from memory_pipeline.domain.calls import Decision, Dispatch
from memory_pipeline.memory.facade import memory_from_stores
from memory_pipeline.memory.lessons.context import lesson_item
from memory_pipeline.memory.lessons.results import Context
from memory_pipeline.workflow.briefing import CONTEXT_TOKENS
from memory_pipeline.workflow.budgets import DEFAULTS, budget_for
from memory_pipeline.workflow.definition import Limits
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.events import Planned
from memory_pipeline.workflow.history import PLANNER, suggested
from memory_pipeline.workflow.state import RunState

_GOAL = 400


class Choice(NamedTuple):
    """The planner's dispatches, sorted into those that are ready and those that are not."""

    tasks: tuple[Dispatch, ...]
    refused: tuple[str, ...]
    decision: Decision

    def problem(self) -> str:
        """Why nothing can be started on it, unless that is the planner's own choice."""
        if self.decision.outcome != "success":
            return f"The planner failed: {self.decision.summary or 'It gave no reason.'}"
        if self.refused and not self.tasks:
            return (
                f"The planner chose only what is unknown or not ready: {', '.join(self.refused)}."
            )
        return ""


def consult(
    engine: Engine, phase: str, ready: Sequence[str], limits: Limits, problem: str = ""
) -> Choice:
    """`problem` is what was wrong with the last plan, on which memory is then asked too."""
    state, name = engine.state, f"{PLANNER}/{len(engine.state.plans) + 1}"
    worktree = engine.checkouts.restore(engine.checkouts.at(PLANNER, state.head))
    budget = budget_for(limits, state, [name], engine.stop)
    agent = engine.agent(name, "planner", "planner", worktree, budget, saves=False)
    memory = _recalled(engine, [state.steps[id].step.goal[:_GOAL] for id in ready], problem)
    chosen, decision = roles.plan(agent, _board(state, ready), phase, memory, problem)
    wanted = {one.id: one for one in (map(Dispatch, ready) if chosen is None else chosen)}
    tasks = tuple(one for id, one in wanted.items() if id in ready)
    refused = tuple(id[:100] for id in wanted if id not in ready)
    engine.record(Planned(name, tuple(ready), tasks, refused))
    engine.checkouts.discard(PLANNER)
    return Choice(tasks, refused, decision)


def plan_only(engine: Engine, *, retry: bool) -> Choice:
    """Plan the first phase. With `retry`, try again on memory's diagnosis, and learn from that."""
    state, phase = engine.state, engine.state.definition.phases[0]
    ready = [step.id for step in phase.steps if state.is_ready(state.steps[step.id])]
    limits = state.definition.budget
    first = plan = consult(engine, phase.id, ready, limits)
    limits = limits.over(suggested(engine.run, planner=True)).over(DEFAULTS)
    while retry and plan.problem() and len(state.plans) < (limits.attempts or 0):
        if plan.decision.fault in ("rejected", "refusal"):
            break
        plan = consult(engine, phase.id, ready, limits, plan.problem())
    with engine.recall.softly():
        if first.problem() and not plan.problem() and engine.recall.stores:
            fix = f"Then it dispatched {[one.id for one in plan.tasks]}. {plan.decision.summary}"
            memory_from_stores(engine.recall.stores).teach(
                first.problem(), fix[:2000], by_agent=True
            )
    return plan


def _recalled(engine: Engine, goals: list[str], problem: str) -> Context:
    found = engine.recall.context("\n".join([problem, *goals]), CONTEXT_TOKENS) or NOTHING
    fixes = (lesson_item(one, brief=True) for one in engine.recall.fixes(problem, or_hints=True))
    lessons = {
        item.id: item for item in (*engine.recall.brief(engine.git.top), *found.tier_1, *fixes)
    }
    return Context([*lessons.values()], found.tier_2, found.tier_3, 0, "", [])


def _board(state: RunState, ready: Sequence[str]) -> str:
    lines = []
    for id, one in state.steps.items():
        standing = {"review": "done", "todo": "started"}.get(one.stage, one.stage)
        if id in ready:
            standing = "ready"
        elif one.stage == "backlog":
            standing = f"waiting for {', '.join(one.step.after) or 'its phase'}"
        lines.append(f"- {id} [{standing}] {' '.join(one.step.goal.split())[:_GOAL]}")
    if state.started.board:
        lines += [
            "",
            "The list above is up to date. The run began with this file:",
            state.started.board,
        ]
    return "\n".join(lines)
