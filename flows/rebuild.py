from prefect import flow

from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.memory.admin.rebuild import (
    ParityError,
    accept_loss,
    rebuild_workspace,
    with_loss,
)
from memory_pipeline.memory.results import Rebuilt
from memory_pipeline.orchestration.environment import restore_users_environment
from tasks import rebuild as stages
from tasks import reports, snapshots
from tasks.store import flow_store


@flow(name="rebuild", flow_run_name="rebuild {project}", persist_result=False)
def rebuild(project: str = GLOBAL, dry_run: bool = False, verify_parity: bool = False) -> Rebuilt:
    """Rebuild a project's index from its log, and swap it in if it matches the log.

    Args:
        project: The project to rebuild.
        dry_run: Build and check the new index, and keep the live one.
        verify_parity: In a dry run, fail if the live index differs from the log.
    """
    restore_users_environment()
    with flow_store(project) as store, rebuild_workspace(store) as folder:
        loss = None if dry_run else accept_loss(store)
        snapshot = snapshots.snapshot(store, folder)
        embedded = stages.embed(store, snapshot)
        snapshots.expectations(store, snapshot)
        stages.build(store, snapshot)
        report = stages.parity(store, snapshot, embedded, hold_live=dry_run and verify_parity)
        if report.parity.ok and not dry_run:
            report = stages.swap(store, snapshot, report)
    report = with_loss(report, loss)
    reports.rebuilt(report)
    if not report.parity.ok:
        raise ParityError(report)
    return report
