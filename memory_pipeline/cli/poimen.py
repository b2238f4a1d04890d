"""`poimen`."""

from memory_pipeline.cli.app import LazyGroup, run

group = LazyGroup(
    "poimen",
    {"quickstart": "quickstart", "up": "up"},
    help="Run Poimen's pipelines on Prefect.",
    epilog="\b\nExample:\n  poimen quickstart",
)


def main() -> None:
    run(group)
