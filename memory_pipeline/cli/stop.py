"""`mem stop`."""

from memory_pipeline.cli import output
from memory_pipeline.cli.app import command
from memory_pipeline.config.locations import find_home
from memory_pipeline.integrations.hook import followups
from memory_pipeline.resident.lifecycle import stop_resident


@command(example="mem stop")
def stop(project: str | None) -> None:
    """Stop the resident process. The next hook, lookup, brief or query starts another."""
    was_running = stop_resident(home := find_home())
    if followups.is_waiting(home):
        followups.learn_and_exchange(home)
    said = "Stopped the resident process." if was_running else "No resident process was running."
    output.result({"stopped": was_running}, lambda _: [said])
