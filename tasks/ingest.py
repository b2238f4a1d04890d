"""The stages of learning."""

from pathlib import Path

from memory_pipeline.memory import discovery, ingest
from memory_pipeline.memory.discovery import Survey
from memory_pipeline.memory.results import Learned
from memory_pipeline.memory.roots import name_roots
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.tally import Reading
from memory_pipeline.memory.vault import write_vault
from memory_pipeline.memory.vectors import embed_pending
from memory_pipeline.snapshots.handoff import hand_off, take_over
from memory_pipeline.system.text import stored_path
from tasks.stage import stage


@stage
def discover(
    store: Store,
    folder: Path,
    paths: list[str],
    level: str | None,
    chunk_size: int | None,
    code: bool,
    force: bool,
) -> Path:
    on_disk = [stored_path(path) for path in paths]
    roots = name_roots(on_disk, level, chunk_size, code, store.registry())
    return hand_off(folder / "survey.parquet", [discovery.discover(store, roots, force=force)])


@stage
def rediscover(store: Store, folder: Path) -> Path:
    return hand_off(folder / "survey.parquet", [discovery.discover_known(store)])


@stage
def chunk(store: Store, survey: Path) -> Path:
    """Parse, redact, chunk and hash: one task, so that no text is handed on before redaction."""
    return hand_off(survey.with_name("chunks.parquet"), ingest.read_files(store, _survey(survey)))


@stage
def append(store: Store, survey: Path, readings: Path) -> Learned:
    return ingest.append(store, _survey(survey), take_over(readings, Reading))


@stage
def embed(store: Store) -> list[str]:
    return embed_pending(store)


@stage
def vault(store: Store) -> None:
    """Bring the vault up to date, if the user has one."""
    if store.folder("vault").exists():
        write_vault(store)


def _survey(path: Path) -> Survey:
    [survey] = take_over(path, Survey)
    return survey
