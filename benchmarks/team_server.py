"""A real `mem serve` for the benchmarks, with its limits raised."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, get_args

from benchmarks.timed_commands import MEM
from memory_pipeline.memory.operations import RateLimit
from memory_pipeline.server.auth.tokens import TokenStore


class RunningServer(NamedTuple):
    process: subprocess.Popen[bytes]
    url: str
    token: str
    log: Path


@contextmanager
def serving(home: Path, port: int = 0) -> Iterator[RunningServer]:
    token = TokenStore(home).issue("benchmark", {"*": "admin"}, None).token
    limits = {f"POIMEN_LIMIT_{kind.upper()}": str(10**9) for kind in get_args(RateLimit)}
    env = os.environ | limits | {"POIMEN_HOME": str(home)}
    command = [MEM, "serve", "--port", str(port), "--json"]
    with (
        open(log := home / "benchmark.log", "ab") as errors,
        subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            assert process.stdout
            yield RunningServer(process, json.loads(process.stdout.readline())["url"], token, log)
        finally:
            process.terminate()


def make_client_home(served: RunningServer, home: Path) -> Path:
    """Make a home a client of the server."""
    home.mkdir(exist_ok=True)
    (home / "poimen.toml").write_text(f'url = "{served.url}"\ntoken = "{served.token}"\n')
    return home
