"""Where a run stands, as the commands and the Python API give it."""

from msgspec import Struct

from memory_pipeline.redaction import redact
from memory_pipeline.skills.stages import APPROVED, Stage
from memory_pipeline.workflow.budgets import spent_by
from memory_pipeline.workflow.runs import Run
from memory_pipeline.workflow.state import RunState, StepState


class StepStatus(Struct, frozen=True):
    id: str
    stage: Stage
    attempts: int
    commit: str | None
    """The latest attempt's candidate."""
    tokens: int
    reason: str
    worktree: str | None


class RunStatus(Struct, frozen=True):
    run: str
    status: str
    branch: str
    steps: list[StepStatus]
    name: str
    project: str
    reason: str
    degraded: list[str]

    def has_succeeded(self) -> bool:
        return all(step.stage in APPROVED for step in self.steps)


def status_of(run: Run, *, is_ours: bool = False) -> RunStatus:
    """A run that says "running" and has no owner was interrupted."""
    is_owned = not is_ours and run.is_owned()
    with run.refresh().reading() as state:
        status: str = state.status
        if status == "running" and not (is_ours or is_owned):
            status = "interrupted"
        elif status == "paused" and is_owned:
            status = "pausing"
        return RunStatus(
            run.name,
            status,
            run.branch,
            [_step(run, state, step) for step in state.steps.values()],
            state.definition.name,
            run.project,
            redact(state.reason).text,
            [redact(reason).text for reason in state.degraded],
        )


def _step(run: Run, state: RunState, step: StepState) -> StepStatus:
    worktree = run.folder("worktrees") / step.step.id
    return StepStatus(
        step.step.id,
        step.stage,
        len(step.attempts),
        step.attempt.candidate if step.attempts else None,
        spent_by(step.attempts, state).spent_tokens,
        redact(step.reason).text,
        str(worktree) if worktree.exists() else None,
    )
