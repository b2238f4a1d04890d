"""What a step may still spend."""

import threading
from collections.abc import Iterable

from memory_pipeline.agents.budget import Budget
from memory_pipeline.workflow.definition import Limits
from memory_pipeline.workflow.state import Attempt, RunState, StepState

DEFAULTS = Limits(attempts=3, tokens=400_000, minutes=30)


def budget_for(
    limits: Limits, state: RunState, agents: Iterable[str], stop: threading.Event | None = None
) -> Budget:
    """A budget on which these agents have drawn already."""
    limits = limits.over(DEFAULTS)
    budget = Budget(limits.tokens or 0, 60 * (limits.minutes or 0), stop)
    for event in state.calls_of(agents):
        budget.apply(event)
    return budget


def spent_by(attempts: list[Attempt], state: RunState, limits: Limits = DEFAULTS) -> Budget:
    budget = budget_for(limits, state, (name for one in attempts for name in one.agents))
    budget.spent_seconds += sum(one.verifying_seconds for one in attempts)
    return budget


def step_budget(state: RunState, step: StepState, stop: threading.Event | None = None) -> Budget:
    budget = spent_by(step.attempts[step.forgiven :], state, step.budget or DEFAULTS)
    budget.stop = stop or budget.stop
    return budget


def attempts_left(step: StepState) -> int:
    allowed = (step.budget or DEFAULTS).over(DEFAULTS).attempts or 0
    return allowed - (len(step.attempts) - step.forgiven)
