"""Install each peer in an environment of its own, and run its driver there."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.peers.drivers import Notes
from benchmarks.peers.model_files import PLACERS
from memory_pipeline.domain.records import sha256
from memory_pipeline.embedding.onnx import REVISION

POIMEN, MEM0, CHROMA, FIXCACHE = "Poimen", "mem0", "Chroma", "fixcache"
CHECKOUT = Path(__file__).parents[2]
QUIET = {
    "ANONYMIZED_TELEMETRY": "False",
    "MEM0_TELEMETRY": "False",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


class TimedOutput(NamedTuple):
    answer: Any
    seconds: float


@dataclass(frozen=True)
class System:
    name: str
    programs: Path
    environment: dict[str, str]
    stores: Path
    """The folder of the system's filled stores."""

    def run(
        self, program: str, *arguments: object, stdin: str = "", **variables: str
    ) -> TimedOutput:
        """Run one of the system's programs, and return its JSON output and its time."""
        command = [str(self.programs / program), *map(str, arguments)]
        env = self.environment | variables
        started = time.perf_counter()
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=env, cwd=CHECKOUT
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            raise click.ClickException(f"{self.name} failed:\n{done.stderr[-3000:]}")
        return TimedOutput(json.loads(done.stdout), seconds)

    def drive(self, store: Path, task: str, **arguments: object) -> TimedOutput:
        """Run a task of `drivers/__main__.py` on a store."""
        store.mkdir(parents=True, exist_ok=True)
        driver = ["-m", "benchmarks.peers.drivers", self.name.lower(), store, task]
        return self.run("python", *driver, stdin=json.dumps(arguments))

    def filled(self, notes: Notes, vectors: NDArray[np.float32]) -> Path:
        """Return a store with these notes, reusing one filled by the same driver and model."""
        driver = Path(__file__).with_name("drivers") / f"{self.name.lower()}.py"
        store = self.stores / sha256(json.dumps([notes, driver.read_text(), REVISION]))[:12]
        if not (done := store.with_suffix(".filled")).exists():
            shutil.rmtree(store, ignore_errors=True)
            with tempfile.NamedTemporaryFile(suffix=".npy") as file:
                np.save(file.name, vectors)
                self.drive(store, "fill", notes=notes, vectors=file.name)
            done.touch()
        return store


def poimen(scratch: Path) -> System:
    """Return this checkout's Poimen. Its code may have changed, so no earlier store is reused."""
    return System(POIMEN, Path(sys.executable).parent, dict(os.environ), scratch / "stores")


def peer(name: str, work: Path) -> System:
    """Return a peer, installed on first use, with its own home and none of the user's variables."""
    requirements = Path(__file__).with_name("requirements") / f"{name.lower()}.txt"
    folder = work / f"{name.lower()}-{sha256(requirements.read_text())[:8]}"
    home, programs = folder / "home", folder / "bin"
    if not (installed := folder / "installed").exists():
        click.echo(f"Installing {name}", err=True)
        _uv("venv", "--clear", "--python", sys.executable, folder)
        _uv("pip", "install", "--compile-bytecode", "-p", programs / "python", "-r", requirements)
        home.mkdir()
        if place := PLACERS.get(name):
            place(home)
        installed.touch()
    own = {"HOME": str(home), "FASTEMBED_CACHE_PATH": str(home), "PATH": os.defpath}
    return System(name, programs, QUIET | own, folder / "stores")


def _uv(*arguments: str | Path) -> None:
    subprocess.run([Path(sys.executable).with_name("uv"), "--quiet", *arguments], check=True)
