"""Hand a run that this process owns to its flows, whose parameters can only be ids."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from memory_pipeline.errors import CheckFailedError
from memory_pipeline.launcher.flows import run_as_deployed
from memory_pipeline.workflow.engine import Engine

HELD: ContextVar[Engine] = ContextVar("engine")


class UnfinishedError(CheckFailedError):
    """Fails a flow or a task in Prefect, for what the run's log has recorded already."""


@contextmanager
def holding(engine: Engine) -> Iterator[Engine]:
    token = HELD.set(engine)
    try:
        yield engine
    finally:
        HELD.reset(token)


def title_of(engine: Engine) -> str:
    return f"{engine.run.project} {engine.run.name}"


def run_as_flow(engine: Engine) -> None:
    from prefect.exceptions import CancelledRun

    with holding(engine), suppress(UnfinishedError, CancelledRun):
        run_as_deployed(
            "workflow", title_of(engine), run=engine.run.name, project=engine.run.project
        )
