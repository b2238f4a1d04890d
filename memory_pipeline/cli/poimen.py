"""`poimen`."""

from memory_pipeline.cli import ending
from memory_pipeline.cli.app import LazyGroup

group = LazyGroup(
    "poimen",
    {"quickstart": "quickstart", "up": "up", "prompt": "prompt"},
    help="Run Poimen's pipelines on Prefect.",
    epilog="\b\nExample:\n  poimen quickstart",
)


def main() -> None:
    ending.run(group.status)
