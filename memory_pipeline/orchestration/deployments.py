"""Register the deployments of `prefect.yaml`, keeping what the user has edited in Prefect.

Run as a module, it registers them on the work pool that its argument names.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.flows import load_flow_from_entrypoint
from prefect.utilities.callables import parameter_schema
from prefect.variables import Variable

from memory_pipeline.config.locations import find_home, project_root
from memory_pipeline.domain.errors import InputError
from memory_pipeline.orchestration import flow_launcher
from memory_pipeline.orchestration.address import home_id, named_server

Fields = dict[str, Any]

_BARE: Fields = {
    "description": flow_launcher.UNSERVED,
    "tags": [],
    "concurrency_limit": None,
    "schedules": [],
    "enforce_parameter_schema": True,
}
"""The fields that both Poimen and the user may set, as a newly created deployment has them."""
_SCHEDULE_FIELDS = {"schedule", "active", "parameters", "slug"}
_PAGE = 200
_HOME, _IDLE = "poimen_home", timedelta(minutes=1)


def register(warn: Callable[[str], object], work_pool: str | None = None) -> dict[str, UUID]:
    """Create or update each deployment, and return their ids by name."""
    with get_client(sync_client=True) as client, chdir(project_root()):
        declared = flow_launcher.declared_deployments()
        known = {name: flow_launcher.ensure_deployment(name) for name in declared}
        if not work_pool:
            _require_no_other_home(known)
        Variable.set(_HOME, home_id(find_home()), tags=["poimen"], overwrite=True)
        _undo_pause_at_shutdown(client, known)
        for name, deployment in known.items():
            _update(client, deployment, declared[name], work_pool, warn)
    return {name: deployment.id for name, deployment in known.items()}


def skip_missed_runs(ids: list[UUID]) -> None:
    """Delete scheduled runs that came due while no runner was serving them."""
    # Otherwise they would all start at once. A run that a person requested is kept.
    with get_client(sync_client=True) as client:
        for run_id in list(_missed_runs(client, ids)):
            with suppress(ObjectNotFound):
                client.delete_flow_run(run_id)


def _require_no_other_home(known: dict[str, DeploymentResponse]) -> None:
    """Raise if another home serves these deployments, since a run could then land in either."""
    polls = filter(None, (deployment.last_polled for deployment in known.values()))
    is_served = any(datetime.now(UTC) - poll < _IDLE for poll in polls)
    if is_served and Variable.get(_HOME) not in (None, home_id(find_home())):
        raise InputError(
            "Another home is serving Poimen's deployments on the server at PREFECT_API_URL. "
            "Unset that variable, or stop the other and try again in a minute."
        )


def _undo_pause_at_shutdown(
    client: SyncPrefectClient, known: dict[str, DeploymentResponse]
) -> None:
    """Unpause the deployments if all are paused as an earlier version's runner left them."""
    # That version stored no record of the defaults, which is how it is recognised.
    served = [deployment for deployment in known.values() if deployment.entrypoint]
    if all(
        deployment.paused
        and not deployment.work_pool_name
        and Variable.get(_record_name(deployment)) is None
        for deployment in served
    ):
        for deployment in served:
            client.resume_deployment(deployment.id)


def _update(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    declared: Fields,
    work_pool: str | None,
    warn: Callable[[str], object],
) -> None:
    """Update a deployment's entry point and schema, and the defaults the user has not edited."""
    flow: Any = load_flow_from_entrypoint(declared["entrypoint"], use_placeholder_flow=False)
    defaults = _defaults(declared, flow.description)
    last: Any = Variable.get(_record_name(deployment)) if deployment.entrypoint else _BARE
    last = last if isinstance(last, dict) else defaults
    current = _editable_fields(deployment)
    changes = {
        field: value
        for field, value in defaults.items()
        if current[field] == last.get(field) != value
    }
    changes |= {
        "entrypoint": declared["entrypoint"],
        "parameter_openapi_schema": parameter_schema(flow.fn).model_dump_for_openapi(),
        "path": None,
        "version": flow.version,
    }
    if work_pool and not deployment.work_pool_name:
        changes["work_pool_name"] = work_pool
    try:
        client.update_deployment(deployment.id, DeploymentUpdate(**changes))
    except PrefectHTTPStatusError as error:
        if error.response.status_code != HTTPStatus.CONFLICT or not deployment.parameters:
            raise
        # The record then differs from the default, so the next start switches the check on again.
        defaults["enforce_parameter_schema"] = changes["enforce_parameter_schema"] = False
        client.update_deployment(deployment.id, DeploymentUpdate(**changes))
        warn(
            f"The parameters saved for the deployment {deployment.name} do not fit this version "
            "of its flow. They are kept: correct them in Prefect's UI."
        )
    Variable.set(_record_name(deployment), defaults, tags=["poimen"], overwrite=True)


def _defaults(declared: Fields, description: str | None) -> Fields:
    schedules = (CronSchedule(**schedule) for schedule in declared.get("schedules", ()))
    return _BARE | {
        "description": description,
        "tags": declared["tags"],
        "concurrency_limit": declared.get("concurrency_limit"),
        "schedules": [
            {"schedule": cron.model_dump(), "active": True, "parameters": {}, "slug": None}
            for cron in schedules
        ],
    }


def _editable_fields(deployment: DeploymentResponse) -> Fields:
    limit = deployment.global_concurrency_limit
    return {
        "description": deployment.description,
        "tags": deployment.tags,
        "concurrency_limit": limit.limit if limit else None,
        "schedules": [
            schedule.model_dump(mode="json", include=_SCHEDULE_FIELDS)
            for schedule in deployment.schedules
        ],
        "enforce_parameter_schema": deployment.enforce_parameter_schema,
    }


def _record_name(deployment: DeploymentResponse) -> str:
    """Return the name of the Prefect variable with a deployment's last registered defaults."""
    return f"poimen_defaults_{deployment.name}"


def _missed_runs(client: SyncPrefectClient, ids: list[UUID]) -> Iterator[UUID]:
    overdue = {
        "state": {"name": {"any_": ["Scheduled", "Late"]}},
        "next_scheduled_start_time": {"before_": datetime.now(UTC)},
    }
    offset = 0
    while runs := client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": ids}}),
        flow_run_filter=FlowRunFilter.model_validate(overdue),
        limit=_PAGE,
        offset=offset,
    ):
        yield from (run.id for run in runs if run.auto_scheduled)
        offset += len(runs)


def main(work_pool: str) -> None:
    if server := named_server(home := find_home()):
        flow_launcher.connect(home, server)
    register(lambda warning: print(warning, file=sys.stderr), work_pool)


if __name__ == "__main__":
    main(sys.argv[1])
