"""Schedule a phase's steps: admit the ready ones, ask the planner, and run them in parallel."""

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

_MAX_GOAL_LENGTH = 400


StepRunner = Callable[[Engine, str], object]


class PlanningError(Exception):
    """The planner failed while no step was running."""


class PlannerChoice(NamedTuple):
    """The planner's answer: its dispatches of ready steps, and the ids that were refused."""

    tasks: tuple[Dispatch, ...]
    refused: tuple[str, ...]
    decision: Decision

    def problem(self) -> str:
        """Return what is wrong with the plan, or "". Choosing nothing on purpose is not wrong."""
        if self.decision.outcome != "success":
            return f"The planner failed: {self.decision.summary or 'It gave no reason.'}"
        if self.refused and not self.tasks:
            refused = ", ".join(self.refused)
            return f"The planner chose only what is unknown or not ready: {refused}."
        return ""


def run_step(engine: Engine, id: str) -> None:
    """Run a dispatched step's attempts until it is in review, has failed, or the run halts."""
    step = engine.state.steps[id]
    with suppress(Stopped):
        if step.stage == "todo" and _pass_or_fail_step(engine, step, "todo.exit"):
            start_attempt(engine, step)
        while is_under_way(step):
            if not step.attempt.judged:
                run_attempt(engine, step)
            elif not step.attempt.learned:
                _finish_attempt(engine, step)
            else:
                start_attempt(engine, step)


def run_phase(engine: Engine, phase: Phase, runner: StepRunner = run_step) -> None:
    """Run the steps of a phase, each in a thread, until no more can start."""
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


def admit_to_backlog(engine: Engine) -> None:
    """Reopen the failed steps that are being retried, and fire `backlog.enter`."""
    for step in engine.state.at("failed"):
        is_due = step.id in engine.state.retrying
        if is_due and not gates.run_step_gate(engine, step, "failed.exit", again=True):
            engine.record(StepMoved(step.id, "backlog"))
    for step in engine.state.at("backlog"):
        _pass_or_fail_step(engine, step, "backlog.enter")


def has_work(engine: Engine, phase: Phase) -> bool:
    steps = [engine.state.steps[step.id] for step in phase.steps]
    ready = (step for step in steps if engine.state.is_ready(step))
    return any(map(is_under_way, steps)) or any(step.stage in ("backlog", "todo") for step in ready)


def is_under_way(step: StepState) -> bool:
    if step.stage == "todo":
        return step.budget is not None
    has_verdict = step.stage in ("review", "failed") and len(step.attempts) > step.forgiven
    return step.stage in ATTEMPT_STAGES or (has_verdict and not step.attempt.learned)


def consult_planner(
    engine: Engine, phase: str, ready: Sequence[str], limits: BudgetLimits, problem: str = ""
) -> PlannerChoice:
    """Ask the planner which ready steps to start, and record its plan.

    `problem` says what was wrong with the last plan. Memory is searched for it too.
    """
    state, name = engine.state, f"{PLANNER}/{len(engine.state.plans) + 1}"
    worktree = engine.checkouts.restore(engine.checkouts.at(PLANNER, state.head))
    budget = budget_for(limits, state, [name], engine.stop)
    agent = engine.agent(name, "planner", "planner", worktree, budget, saves=False)
    memory = _planner_memory(engine, ready, problem)
    chosen, decision = roles.plan(agent, _board_text(state, ready), phase, memory, problem)
    wanted = {task.id: task for task in (map(Dispatch, ready) if chosen is None else chosen)}
    tasks = tuple(task for id, task in wanted.items() if id in ready)
    refused = tuple(id[:100] for id in wanted if id not in ready)
    engine.record(Planned(name, tuple(ready), tasks, refused))
    engine.checkouts.discard(PLANNER)
    return PlannerChoice(tasks, refused, decision)


def plan_only(engine: Engine, *, retry: bool) -> PlannerChoice:
    """Plan the first phase without running it. With `retry`, replan and learn from a failure."""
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
            fix = f"Then it dispatched {[task.id for task in plan.tasks]}. {plan.decision.summary}"
            memory = memory_from_stores(engine.recall.stores)
            memory.teach(first.problem(), fix[:2000], by_agent=True)
    return plan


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
            if is_due and _pass_or_fail_step(self._engine, step, "backlog.exit"):
                self._engine.record(StepMoved(step.id, "todo"))
            if step.stage == "todo" and step.id not in self._admitted:
                self._admitted.add(step.id)
                _pass_or_fail_step(self._engine, step, "todo.enter")

    def _fill(self) -> None:
        """Start steps until the limit of parallel steps is reached, resumed ones first."""
        for id, step in self._steps.items():
            if self._has_room() and is_under_way(step) and id not in self._running.values():
                self._running[self._submit(id)] = id
        ready = [id for id, step in self._steps.items() if step.stage == "todo" and not step.budget]
        for id in self._chosen(ready) if ready and self._has_room() else ():
            if self._has_room():
                self._dispatch(id)
                self._running[self._submit(id)] = id

    def _chosen(self, ready: list[str]) -> list[str]:
        """Return the ready steps to start. Ask the planner if some are new or nothing runs."""
        state, engine = self._state, self._engine
        if not state.has_planner():
            return ready
        is_news = not state.plans or bool(set(ready) - set(state.plans[-1].offered))
        if state.chosen.keys().isdisjoint(ready) and (is_news or not self._running):
            plan = consult_planner(engine, self._phase.id, ready, state.definition.budget)
            if not (plan.tasks or self._running):
                if problem := plan.problem():
                    raise PlanningError(redact(problem).text)
                reason = f"The planner chose nothing. {plan.decision.summary}"
                engine.record(RunPaused(reason.strip()))
        return [id for id in state.chosen if id in ready]

    def _dispatch(self, id: str) -> None:
        limits = self._steps[id].step.budget.over(self._state.definition.budget)
        if (chosen := self._state.chosen.get(id)) and chosen.timeout_override_ms:
            minutes = min(chosen.timeout_override_ms / 60_000, 24 * 60.0)
            limits = replace(limits, minutes=minutes)
        self._engine.record(StepDispatched(id, limits.over(self._from_history)))

    def _has_room(self) -> bool:
        return len(self._running) < self._state.parallel


def _planner_memory(engine: Engine, ready: Sequence[str], problem: str) -> Context:
    goals = [engine.state.steps[id].step.goal[:_MAX_GOAL_LENGTH] for id in ready]
    found = engine.recall.context("\n".join([problem, *goals]), CONTEXT_TOKENS) or EMPTY_CONTEXT
    fixes = (lesson_item(fix, brief=True) for fix in engine.recall.fixes(problem, or_hints=True))
    brief = engine.recall.brief(engine.git.top)
    lessons = {item.id: item for item in (*brief, *found.tier_1, *fixes)}
    return Context([*lessons.values()], found.tier_2, found.tier_3, 0, "", [])


def _board_text(state: RunState, ready: Sequence[str]) -> str:
    lines = []
    for id, step in state.steps.items():
        standing = {"review": "done", "todo": "started"}.get(step.stage, step.stage)
        if id in ready:
            standing = "ready"
        elif step.stage == "backlog":
            standing = f"waiting for {', '.join(step.step.after) or 'its phase'}"
        lines.append(f"- {id} [{standing}] {' '.join(step.step.goal.split())[:_MAX_GOAL_LENGTH]}")
    if state.started.board:
        lines.append("\nThe list above is up to date. The run began with this file:")
        lines.append(state.started.board)
    return "\n".join(lines)


def _pass_or_fail_step(engine: Engine, step: StepState, trigger: str) -> bool:
    """Run a gate before the first attempt. With nothing to revise, a hold fails the step."""
    if reason := gates.run_step_gate(engine, step, trigger):
        engine.record(StepMoved(step.id, "failed", reason))
        gates.run_step_gate(engine, step, "failed.enter")
    return not reason


def _finish_attempt(engine: Engine, step: StepState) -> None:
    if step.stage == "review":
        engine.checkouts.retire(step.id, str(step.attempt.candidate))
    if step.stage in ("review", "failed"):
        gates.run_step_gate(engine, step, f"{step.stage}.enter")
    learn_from_attempt(engine, step)
