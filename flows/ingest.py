from dataclasses import replace
from pathlib import Path
from typing import Annotated

from prefect import flow
from pydantic import Field

from memory_pipeline.config.projects.names import GLOBAL
from memory_pipeline.config.settings import MIN_CHUNK_SIZE
from memory_pipeline.domain.records import Level
from memory_pipeline.memory.admin.snapshots import workspace
from memory_pipeline.memory.results import Learned
from memory_pipeline.memory.store import Store
from memory_pipeline.orchestration.environment import restore_users_environment
from tasks import ingest as stages
from tasks import reports, snapshots
from tasks.store import flow_store


@flow(name="ingest", flow_run_name="ingest {project}", persist_result=False)
def ingest(
    paths: list[str],
    project: str = GLOBAL,
    level: Level | None = None,
    chunk_size: Annotated[int, Field(ge=MIN_CHUNK_SIZE)] | None = None,
    code: bool = False,
    force: bool = False,
) -> Learned:
    """Learn files and folders of notes, and take a checked snapshot.

    Args:
        paths: Files and folders, by their absolute paths, or the URL of Obsidian's API.
        project: The project that learns them.
        level: The level of their records, in place of the front matter's.
        chunk_size: The most characters in a chunk.
        code: Whether folders give the doc comments of their source files too.
        force: Whether a checkout supersedes what was learned from a newer one.
    """
    restore_users_environment()
    with flow_store(project) as store, workspace(store) as folder:
        survey = stages.discover(store, folder, paths, level, chunk_size, code, force)
        return learn_survey(store, folder, survey)


def learn_survey(store: Store, folder: Path, survey: Path) -> Learned:
    """Chunk, store, embed and snapshot the files of a survey. `reindex` also calls this."""
    readings = stages.chunk(store, survey)
    learned = stages.append(store, survey, readings)
    learned = replace(learned, degraded=stages.embed(store))
    reports.learned(learned)
    snapshot = snapshots.snapshot(store, folder)
    snapshots.vectors(store, snapshot)
    snapshots.expectations(store, snapshot)
    snapshots.publish(store, snapshot)
    return learned
