"""Serve the deployments of `prefect.yaml` without a work pool. `poimen up` starts this module."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron

from memory_pipeline.launcher.flows import deployments


def main(ready: Path) -> None:
    runner = Runner(name="poimen", query_seconds=2, limit=4)
    for declared in deployments().values():
        id = runner.add_deployment(
            RunnerDeployment.from_entrypoint(
                declared["entrypoint"],
                name=declared["name"],
                tags=declared["tags"],
                concurrency_limit=declared.get("concurrency_limit"),
                schedules=_schedules(declared),
            )
        )
        # With no pull step, each run would begin by copying the whole checkout.
        with get_client(sync_client=True) as client:
            client.update_deployment(cast(UUID, id), DeploymentUpdate(pull_steps=declared["pull"]))
    ready.touch()
    asyncio.run(runner.start())


def _schedules(declared: dict[str, Any]) -> list[Any]:
    """Where none are declared, those that the user has added outlast a restart."""
    if "schedules" in declared:
        return [Cron(schedule["cron"]) for schedule in declared["schedules"]]
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        known = client.read_deployment_by_name("{name}/{name}".format(**declared)).schedules
        kept = {"schedule", "active", "parameters", "slug"}
        return [
            DeploymentScheduleCreate(**{key: getattr(one, key) for key in kept}) for one in known
        ]
    return []


if __name__ == "__main__":
    main(Path(sys.argv[1]))
