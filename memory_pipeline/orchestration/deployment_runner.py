"""Serve the deployments of `prefect.yaml` without a work pool. `poimen up` starts this module."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner

from memory_pipeline.config.locations import find_home
from memory_pipeline.domain.errors import InputError
from memory_pipeline.orchestration.address import PrefectServer, own_server, when_stopped
from memory_pipeline.orchestration.deployments import register, skip_missed_runs
from memory_pipeline.system.files import write_atomically


class _Registered(RunnerDeployment):
    """An already registered deployment. `RunnerDeployment` would overwrite it when added."""

    id: UUID

    async def aapply(self, *_: Any, **__: Any) -> UUID:
        return self.id


def main(ready: Path, is_server_ours: bool) -> None:
    """Register and serve the deployments, writing any warnings or refusal to the file `ready`."""
    if is_server_ours:
        server: PrefectServer = own_server(find_home()) or sys.exit("The Prefect server stopped.")
        when_stopped(server, lambda: os._exit(3))  # The flows end with this process.
    warnings: list[str] = []
    try:
        ids = register(warnings.append)
    except InputError as error:
        write_atomically(ready, json.dumps({"refusal": str(error)}).encode(), durable=False)
        return
    skip_missed_runs(list(ids.values()))
    runner = Runner(name="poimen", query_seconds=2, limit=4, pause_on_shutdown=False)
    for name, id in ids.items():
        runner.add_deployment(_Registered(name=name, flow_name=name, id=id))
    write_atomically(ready, json.dumps({"warnings": warnings}).encode(), durable=False)
    asyncio.run(runner.start())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] == "own")
