"""Serve the deployments of `prefect.yaml` without a work pool. `poimen up` starts this module."""

import asyncio
import sys
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.deployments.runner import RunnerDeployment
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
                schedules=[Cron(schedule["cron"]) for schedule in declared.get("schedules", [])],
            )
        )
        # With no pull step, each run would begin by copying the whole checkout.
        with get_client(sync_client=True) as client:
            client.update_deployment(cast(UUID, id), DeploymentUpdate(pull_steps=declared["pull"]))
    ready.touch()
    asyncio.run(runner.start())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
