"""Run a phase: admit the steps that are ready, dispatch them, and take each to its end."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from typing import NamedTuple

from msgspec.structs import replace

from memory_pipeline.agents import roles
from memory_pipeline.agents.recall import EMPTY_CONTEXT
from memory_pipeline.domain.agent_events import Decision, Dispatch
from memory_pipeline.memory.facade import memory_from_stores
from memory_pipeline.memory.lessons.context import lesson_item
from memory_pipeline.memory.lessons.results import Context
from memory_pipeline.redaction import redact
from memory_pipeline.skills.stages import ATTEMPT_STAGES
from memory_pipeline.system.processes import Stopped
from memory_pipeline.workflow.definition.schema import BudgetLimits, Phase
from memory_pipeline.workflow.engine import gates
from memory_pipeline.workflow.engine.attempt import run_attempt, start_attempt
from memory_pipeline.workflow.engine.briefing import CONTEXT_TOKENS
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.engine.memory_feedback import learn_from_attempt
from memory_pipeline.workflow.reports.statistics import PLANNER, suggested_limits
from memory_pipeline.workflow.state.events import Planned, RunPaused, StepDispatched, StepMoved
from memory_pipeline.workflow.state.run_state import DEFAULT_LIMITS, RunState, StepState, budget_for

_GOAL = 400


class PlannerChoice(NamedTuple):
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


def consult_planner(
    engine: Engine, phase: str, ready: Sequence[str], limits: BudgetLimits, problem: str = ""
) -> PlannerChoice:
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
    return PlannerChoice(tasks, refused, decision)


def plan_only(engine: Engine, *, retry: bool) -> PlannerChoice:
    """Plan the first phase. With `retry`, try again on memory's diagnosis, and learn from that."""
    state, phase = engine.state, engine.state.definition.phases[0]
    ready = [step.id for step in phase.steps if state.is_ready(state.steps[step.id])]
    limits = state.definition.budget
    first = plan = consult_planner(engine, phase.id, ready, limits)
    limits = limits.over(suggested_limits(engine.run, planner=True)).over(DEFAULT_LIMITS)
    while retry and plan.problem() and len(state.plans) < (limits.attempts or 0):
        if plan.decision.fault in ("rejected", "refusal"):
            break
        plan = consult_planner(engine, phase.id, ready, limits, plan.problem())
    with engine.recall.reporting_errors():
        if first.problem() and not plan.problem() and engine.recall.stores:
            fix = f"Then it dispatched {[one.id for one in plan.tasks]}. {plan.decision.summary}"
            memory_from_stores(engine.recall.stores).teach(
                first.problem(), fix[:2000], by_agent=True
            )
    return plan


def _recalled(engine: Engine, goals: list[str], problem: str) -> Context:
    found = engine.recall.context("\n".join([problem, *goals]), CONTEXT_TOKENS) or EMPTY_CONTEXT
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


StepRunner = Callable[[Engine, str], object]


class PlanningError(Exception):
    """The planner failed, and nothing else is under way."""


def run_step(engine: Engine, id: str) -> None:
    """Take a dispatched step to review or to failure, unless the run is halted first."""
    step = engine.state.steps[id]
    with suppress(Stopped):
        if step.stage == "todo" and _passes(engine, step, "todo.exit"):
            start_attempt(engine, step)
        while is_under_way(step):
            if not step.attempt.judged:
                run_attempt(engine, step)
            elif not step.attempt.learned:
                _settle(engine, step)
            else:
                start_attempt(engine, step)


def is_under_way(step: StepState) -> bool:
    if step.stage == "todo":
        return step.budget is not None
    has_verdict = step.stage in ("review", "failed") and len(step.attempts) > step.forgiven
    return step.stage in ATTEMPT_STAGES or (has_verdict and not step.attempt.learned)


def has_work(engine: Engine, phase: Phase) -> bool:
    steps = (engine.state.steps[step.id] for step in phase.steps)
    return any(
        is_under_way(one) or (one.stage in ("backlog", "todo") and engine.state.is_ready(one))
        for one in steps
    )


def run_phase(engine: Engine, phase: Phase, runner: StepRunner = run_step) -> None:
    with suppress(Stopped), ThreadPoolExecutor(engine.state.parallel, "step") as pool:

        def submit(id: str) -> Future[object]:
            return pool.submit(copy_context().run, runner, engine, id)

        try:
            _Scheduler(engine, phase, submit).run()
        except (Stopped, PlanningError):
            raise
        except BaseException:
            engine.stop.set()  # Leaving the pool waits for the steps.
            raise


class _Scheduler:
    def __init__(
        self, engine: Engine, phase: Phase, submit: Callable[[str], Future[object]]
    ) -> None:
        self._engine, self._state, self._phase, self._submit = engine, engine.state, phase, submit
        self._steps = {step.id: engine.state.steps[step.id] for step in phase.steps}
        self._running: dict[Future[object], str] = {}
        self._admitted = {id for id, step in self._steps.items() if step.budget}
        self._from_history = suggested_limits(engine.run).over(DEFAULT_LIMITS)

    def run(self) -> None:
        while True:
            if not self._engine.is_halted():
                self._admit()
                self._fill()
            if not self._running:
                return
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                del self._running[future]
                future.result()

    def _admit(self) -> None:
        for step in self._steps.values():
            is_due = step.stage == "backlog" and self._state.is_ready(step)
            if is_due and _passes(self._engine, step, "backlog.exit"):
                self._engine.record(StepMoved(step.step.id, "todo"))
            if step.stage == "todo" and step.step.id not in self._admitted:
                self._admitted.add(step.step.id)
                _passes(self._engine, step, "todo.enter")

    def _fill(self) -> None:
        for id, step in self._steps.items():
            if self._has_room() and is_under_way(step) and id not in self._running.values():
                self._running[self._submit(id)] = id
        ready = [id for id, step in self._steps.items() if step.stage == "todo" and not step.budget]
        for id in self._chosen(ready) if ready and self._has_room() else ():
            if self._has_room():
                self._dispatch(id)
                self._running[self._submit(id)] = id

    def _chosen(self, ready: list[str]) -> list[str]:
        """The planner is asked when there is news for it, or when nothing else would happen."""
        state, engine = self._state, self._engine
        if not state.has_planner():
            return ready
        is_news = not state.plans or bool(set(ready) - set(state.plans[-1].offered))
        if state.chosen.keys().isdisjoint(ready) and (is_news or not self._running):
            plan = consult_planner(engine, self._phase.id, ready, state.definition.budget)
            if not (plan.tasks or self._running):
                if problem := plan.problem():
                    raise PlanningError(redact(problem).text)
                engine.record(
                    RunPaused(f"The planner chose nothing. {plan.decision.summary}".strip())
                )
        return [id for id in state.chosen if id in ready]

    def _dispatch(self, id: str) -> None:
        own = self._steps[id].step.budget.over(self._state.definition.budget)
        if (chosen := self._state.chosen.get(id)) and chosen.timeout_override_ms:
            own = replace(own, minutes=min(chosen.timeout_override_ms, 24 * 3_600_000) / 60_000)
        self._engine.record(StepDispatched(id, own.over(self._from_history)))

    def _has_room(self) -> bool:
        return len(self._running) < self._state.parallel


def admit_to_backlog(engine: Engine) -> None:
    for step in engine.state.at("failed"):
        is_due = step.step.id in engine.state.retrying
        if is_due and not gates.run_step_gate(engine, step, "failed.exit", again=True):
            engine.record(StepMoved(step.step.id, "backlog"))
    for step in engine.state.at("backlog"):
        _passes(engine, step, "backlog.enter")


def _passes(engine: Engine, step: StepState, trigger: str) -> bool:
    """A gate before the first attempt has no attempt to revise, so it fails the step."""
    if reason := gates.run_step_gate(engine, step, trigger):
        engine.record(StepMoved(step.step.id, "failed", reason))
        gates.run_step_gate(engine, step, "failed.enter")
    return not reason


def _settle(engine: Engine, step: StepState) -> None:
    if step.stage == "review":
        engine.checkouts.retire(step.step.id, str(step.attempt.candidate))
    if step.stage in ("review", "failed"):
        gates.run_step_gate(engine, step, f"{step.stage}.enter")
    learn_from_attempt(engine, step)
