"""Time the workflow engine's overhead for a step, in runs of 5 and 50 steps with trivial agents."""

import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from memory_pipeline import Workflow
from memory_pipeline.prompts.registry import PromptRegistry
from memory_pipeline.workflow.definition.starter import copy_sample

POIMEN = str(Path(sys.executable).with_name("poimen"))
AGENT = """cat > /dev/null
[ "$POIMEN_ROLE" != implement ] || echo done > "$POIMEN_STEP.txt"
echo '{"outcome": "success", "summary": "Wrote its file."}'"""
LANES, AGENTS_A_STEP = 4, 4


def poimen(*arguments: str) -> Any:
    done = subprocess.run([POIMEN, *arguments, "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def overhead(steps: int, parallel: int) -> float:
    """Return the engine's seconds for a step. Steps form rows of four; each needs two above it."""
    builder = Workflow.builder().model("default", provider="command", argv=["sh", "-c", AGENT])
    for n in range(steps):
        row = n - n % LANES - LANES
        after = [f"S{row + lane % LANES}" for lane in (n, n + 1)] if row >= 0 else []
        builder.step(f"S{n}", f"Write the file of step {n}.", after=after)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POIMEN_HOME"] = f"{folder}/home"
        (file := Path(folder, "workflow.yaml")).write_text(builder.verify("true").build().dump())
        repository = str(copy_sample(Path(folder, "shop")))
        status = poimen("run", str(file), "--repo", repository, "--parallel", str(parallel))
        events = poimen("log", status["run"])["events"]
    times = {event["type"]: datetime.fromisoformat(event["time"]).timestamp() for event in events}
    working = sum(event["data"].get("seconds", 0) for event in events) / parallel
    per_step = (times["AttemptLearned"] - times["BaseChecked"] - working) / steps
    reviewed = sum(step["stage"] == "review" for step in status["steps"])
    print(f"{steps} steps, --parallel {parallel}: {reviewed} in review, {per_step:.2f} s a step")
    return per_step


def rendering() -> float:
    registry, started = PromptRegistry(), time.perf_counter()
    for _ in range(10):
        registry.render("judge", registry.samples("judge"))
    return (time.perf_counter() - started) / 10


@click.command(help=__doc__)
def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"POML alone: {AGENTS_A_STEP * rendering():.2f} s for a step's {AGENTS_A_STEP} prompts")
    for parallel in (1, LANES):
        few, many = overhead(5, parallel), overhead(50, parallel)
        print(f"--parallel {parallel}: 50 steps against 5: {many / few:.2f} times")


if __name__ == "__main__":
    main()
