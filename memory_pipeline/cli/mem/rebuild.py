"""`mem rebuild`: build a project's index again from its log."""

from collections.abc import Iterator

from memory_pipeline.cli import flows, output
from memory_pipeline.cli.command import command, flag
from memory_pipeline.cli.output import count, plain
from memory_pipeline.domain.errors import CheckFailedError
from memory_pipeline.memory.admin.project_selection import require_stored
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.results import Rebuilt


@command(example="mem rebuild --dry-run --verify-parity")
@flag("--dry-run", "Build and check the new index, and keep the live one.")
@flag("--verify-parity", "In a dry run, also fail if the live index differs from the log.")
@flows.flow_option
def rebuild(dry_run: bool, verify_parity: bool, flow: bool | None, project: str | None) -> int:
    """Rebuild the index from the log, and swap it in if it matches.

    Queries and writes go on meanwhile. This is also how a project changes its embedding model.
    Exits 1 if the new index does not match the log.
    """
    with Memory(project=project) as memory, output.progress_bars():
        require_stored(project, memory)
        if flows.should_use_flow(flow):
            from memory_pipeline.orchestration.flow_launcher import run_rebuild  # Loads httpx2.

            with flows.prefect_server(asked=bool(flow)):
                report = run_rebuild(memory.project, dry_run=dry_run, verify_parity=verify_parity)
        else:
            report = memory.rebuild(dry_run=dry_run, verify_parity=verify_parity)
    output.warn(report.degraded, "Degraded")
    output.result(report, describe_rebuilt)
    return 0 if report.parity.ok else CheckFailedError.exit_status


def describe_rebuilt(report: Rebuilt) -> Iterator[str]:
    yield (
        f"Built an index of {count(report.records, 'record')} from {count(report.events, 'event')} "
        f"of {report.project}, embedding {count(report.embedded, 'passage')} anew."
    )
    parity = report.parity
    yield "Parity holds." if parity.ok else plain(f"Parity failed: {parity.describe()}")
    if not report.drift.ok and report.drift != parity:
        yield plain(f"The live index had drifted: {report.drift.describe()}")
    yield "The new index is live." if report.swapped else "The live index was left as it is."
