"""`poimen`."""

import sys

from memory_pipeline.cli import programs
from memory_pipeline.cli.command import LazyGroup

group = LazyGroup(
    "poimen",
    {
        "quickstart": "quickstart",
        "up": "up",
        "prefect": "prefect",
        **dict.fromkeys(["demo", "init", "plan", "run", "resume"], "running"),
        **dict.fromkeys(["runs", "status", "log", "stats", "replay"], "runs"),
        **dict.fromkeys(["pause", "cancel", "accept", "fork", "rewind"], "steering"),
        "trust": "trust",
        "skills": "skills",
        "prompt": "prompt",
    },
    help="Take a plan to reviewed commits, and run Poimen's pipelines on Prefect.",
    epilog="\b\nExample:\n  poimen demo",
)


def main() -> None:
    programs.run_and_exit(lambda: group.status(sys.argv[1:]))
