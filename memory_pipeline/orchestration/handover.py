"""Hand a run that this process owns to its flows, whose parameters can only be ids."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from memory_pipeline.domain.errors import CheckFailedError
from memory_pipeline.orchestration.flows import run_as_deployed
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.runs import Run

T = TypeVar("T")

HELD: ContextVar[Engine] = ContextVar("engine")
HELD_SKILL: ContextVar[Run] = ContextVar("run")


class UnfinishedError(CheckFailedError):
    """Fails a flow or a task in Prefect, for what the run's log has recorded already."""


@contextmanager
def holding(place: ContextVar[T], value: T) -> Iterator[None]:
    token = place.set(value)
    try:
        yield
    finally:
        place.reset(token)


def title_of(run: Run) -> str:
    return f"{run.project} {run.name}"


def run_as_flow(engine: Engine) -> None:
    with holding(HELD, engine):
        _run("workflow", engine.run)


def run_skill_as_flow(run: Run) -> None:
    with holding(HELD_SKILL, run):
        _run("skill", run)


def _run(deployment: str, run: Run) -> None:
    from prefect.exceptions import CancelledRun

    with suppress(UnfinishedError, CancelledRun):
        run_as_deployed(deployment, title_of(run), run=run.name, project=run.project)
