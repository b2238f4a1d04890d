"""The `@stage` decorator, which gives tasks their retries and progress artifacts."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import Task, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from memory_pipeline.domain.errors import StoreError, disk_faults
from memory_pipeline.system import progress

P = ParamSpec("P")
R = TypeVar("R")

_SECONDS_BETWEEN_UPDATES = 2


def stage(function: Callable[P, R]) -> Task[P, R]:
    """Make a function a task that shows its progress. It is never cached: the log tracks work."""

    @wraps(function)
    def watched(*args: P.args, **kwargs: P.kwargs) -> R:
        with disk_faults(), progress.listening(_ProgressArtifacts()):
            return function(*args, **kwargs)

    return task(
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=2,
        retry_delay_seconds=2,
        retry_condition_fn=_is_transient,
    )(watched)


def _is_transient(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    """Return whether a task failed on a disk error, the only failure that is worth a retry."""
    return isinstance(state.data, StoreError) and isinstance(state.data.__cause__, OSError)


class _ProgressArtifacts:
    def __init__(self) -> None:
        self._artifacts: dict[str, UUID] = {}
        self._updated = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        percent = 100 * done / total
        if stage not in self._artifacts:
            artifact = create_progress_artifact(percent, description=stage)
            self._artifacts[stage] = cast(UUID, artifact)
        elif done == total or time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            update_progress_artifact(self._artifacts[stage], percent, description=stage)
        else:
            return
        self._updated = time.monotonic()
