"""`mem status`, `mem verify`, `mem rebuild` and `mem vault`."""

from collections.abc import Iterator

import click

from memory_pipeline.cli import flows, output
from memory_pipeline.cli.app import command
from memory_pipeline.cli.output import count, plain
from memory_pipeline.config.locations import find_home
from memory_pipeline.domain.errors import CheckFailedError
from memory_pipeline.memory.admin.project_selection import require_stored
from memory_pipeline.memory.facade import Memory
from memory_pipeline.memory.results import Rebuilt, Status, Vault, Verified
from memory_pipeline.resident.lifecycle import ResidentStatus, find_resident


@command(example="mem status --json")
def status(project: str | None) -> None:
    """Show what this project holds, and the state of its index."""
    with Memory(project=project) as memory:
        found = memory.status()
    output.warn(f"{root.path}: {root.reason}." for root in found.warnings)
    output.warn(found.degraded, "Degraded")
    resident = find_resident(find_home())
    output.result(vars(found) | {"resident": resident}, lambda _: _describe_status(found, resident))


@command(example="mem verify --project shop")
def verify(project: str | None) -> int:
    """Check every hash in the logs of this project and `global`, and the indexes against them."""
    with Memory(project=project) as memory:
        require_stored(project, memory)
        verified = memory.verify()
    output.warn(verified.warnings)
    output.result(verified, _describe_verified)
    return 0 if verified.ok else CheckFailedError.exit_status


@command(example="mem rebuild --dry-run --verify-parity")
@click.option(
    "--dry-run", is_flag=True, help="Build and check the new index, and keep the live one."
)
@click.option(
    "--verify-parity", is_flag=True, help="In a dry run, fail if the live index differs too."
)
@flows.flow_option
def rebuild(dry_run: bool, verify_parity: bool, flow: bool | None, project: str | None) -> int:
    """Make the index anew from the log, and swap it in if it matches.

    Queries and writes go on meanwhile. This is also how a project changes model.
    """
    with Memory(project=project) as memory, output.progress_bars():
        require_stored(project, memory)
        if flows.is_wanted(flow):
            with flows.prefect_server(asked=bool(flow)):
                report = flows.run_rebuild(
                    memory.project, dry_run=dry_run, verify_parity=verify_parity
                )
        else:
            report = memory.rebuild(dry_run=dry_run, verify_parity=verify_parity)
    output.warn(report.degraded, "Degraded")
    output.result(report, describe_rebuilt)
    return 0 if report.parity.ok else CheckFailedError.exit_status


@command(example="mem vault")
def vault(project: str | None) -> None:
    """Bring the Markdown view of the live knowledge up to date."""
    with Memory(project=project) as memory:
        output.result(memory.vault(), _describe_vault)


def describe_rebuilt(report: Rebuilt) -> Iterator[str]:
    yield (
        f"Built an index of {count(report.records, 'record')} from {count(report.events, 'event')} "
        f"of {report.project}, embedding {count(report.embedded, 'passage')} anew."
    )
    yield (
        "Parity holds." if report.parity.ok else plain(f"Parity failed: {report.parity.describe()}")
    )
    if not report.drift.ok and report.drift != report.parity:
        yield plain(f"The live index had drifted: {report.drift.describe()}")
    yield "The new index is live." if report.swapped else "The live index was left as it is."


def _describe_status(found: Status, resident: ResidentStatus | None) -> Iterator[str]:
    rows = {
        "Project": found.project,
        "Records": f"{found.records:,} live, from {count(found.events, 'event')}",
        "Model": found.model + (f", {found.dimension} dimensions" if found.dimension else ""),
        "Index": f"{found.backend}, {_describe_lag(found)}",
        "Home": found.home,
        "Projects": ", ".join(found.projects) or "none yet; try `mem learn FOLDER`",
    }
    rows["Resident"] = (
        f"process {resident.pid}, {resident.megabytes} MB; `mem stop` ends it"
        if resident
        else "not running"
    )
    if found.server:
        rows["Server"] = found.server
    if found.hook_log:
        rows["Hooks"] = f"have had faults; see {found.hook_log}"
    return (f"{name:10}{plain(value)}" for name, value in rows.items())


def _describe_lag(found: Status) -> str:
    lag = f"{count(found.index_lag, 'event')} behind the log"
    if found.is_lag_known:
        return lag
    return f"at least {lag}" if found.index_lag else "not known how far behind the log"


def _describe_verified(verified: Verified) -> Iterator[str]:
    yield from map(plain, verified.problems)
    if verified.ok:
        yield f"Checked {count(verified.events, 'event')}: the log is whole and the index matches."


def _describe_vault(found: Vault) -> Iterator[str]:
    yield f"{count(len(found.files), 'page')} in {plain(found.folder)}"
