"""`mem`."""

from memory_pipeline.cli.app import LazyGroup, run

group = LazyGroup(
    "mem",
    {
        "learn": "learn",
        "unlearn": "learn",
        "add": "records",
        "query": "query",
        "show": "records",
        "forget": "records",
        "vault": "upkeep",
        "status": "upkeep",
        "verify": "upkeep",
        "rebuild": "upkeep",
    },
    help="Poimen's memory: learn notes, and find them again.",
    epilog='\b\nExample:\n  mem learn notes/\n  mem query "why is port 8080 taken in CI?"',
)


def main() -> None:
    run(group)
