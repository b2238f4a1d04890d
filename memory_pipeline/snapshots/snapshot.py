"""Parquet files: a snapshot's tables and manifest, and the handoff files between Prefect tasks."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from memory_pipeline.domain.fold import Record
from memory_pipeline.domain.records import sha256
from memory_pipeline.log import LogEntry, Position
from memory_pipeline.system.files import (
    locked,
    make_private_folder,
    private_opener,
    write_atomically,
)
from memory_pipeline.system.progress import batched

NORM_TOLERANCE = 1e-3

_ROWS = 2048
_STRINGS = pa.list_(pa.string())
_EVENTS = pa.schema(
    [(name, pa.int64() if name in ("seq", "left") else pa.string()) for name in LogEntry._fields]
)
_RECORDS = pa.schema(
    dict.fromkeys(("id", "sha256", "text"), pa.string())
    | dict.fromkeys(("sources", "titles", "levels"), _STRINGS)
)
_VECTORS = pa.schema({"key": pa.string(), "vector": pa.list_(pa.float32())})


class SnapshotManifest(Struct, frozen=True):
    """The log position, model and row counts that a snapshot's tables should match."""

    position: Position
    records: int
    model: str = ""
    dimension: int = 0
    vectors: int = 0
    pending: int = 0


class Snapshot:
    """A folder with Parquet tables of events, records and vectors, and a manifest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.events = folder / "events.parquet"
        self.records = folder / "records.parquet"
        self._manifest = folder / "manifest.json"

    def vectors(self, model: str) -> Path:
        """Return the path of a model's vector table. One per model makes switching back free."""
        readable = re.sub(r"[^A-Za-z0-9.]+", "-", model.rpartition("/")[2])[:60]
        return self.folder / f"vectors-{readable}-{sha256(model)[:8]}.parquet"

    def manifest(self) -> SnapshotManifest:
        return msgspec.json.decode(self._manifest.read_bytes(), type=SnapshotManifest)

    def holds(self, position: Position, model: str, pending: int) -> bool:
        """Return whether the snapshot is complete, with this position, model and pending count."""
        with suppress(OSError, msgspec.DecodeError):
            held = self.manifest()
            whole = all(map(Path.exists, (self.events, self.records, self.vectors(model))))
            return whole and (held.position, held.model, held.pending) == (position, model, pending)
        return False

    def write_manifest(self, manifest: SnapshotManifest) -> None:
        write_atomically(self._manifest, msgspec.json.encode(manifest), durable=False)

    def write_events(self, entries: Iterable[LogEntry]) -> None:
        write_table(self.events, _EVENTS, entries)

    def write_records(self, records: Iterable[Record]) -> None:
        write_table(self.records, _RECORDS, map(_record_row, records))

    def write_vectors(self, model: str, vectors: Iterable[tuple[str, bytes]]) -> None:
        rows = ((key, np.frombuffer(vector, "<f4")) for key, vector in vectors)
        write_table(self.vectors(model), _VECTORS, rows)

    def read_events(self) -> Iterator[LogEntry]:
        for *fields, data, amended in read_table(self.events):
            yield LogEntry._make([*fields, data.encode(), amended])

    def read_titled_texts(self) -> Iterator[tuple[str, str]]:
        """Yield a (title, text) pair for each distinct title of each live record."""
        for titles, text in read_table(self.records, ["titles", "text"]):
            yield from ((title, text) for title in dict.fromkeys(titles))

    def read_vectors(self, model: str) -> Iterator[dict[str, bytes]]:
        """Yield batches of valid vectors. Missing or damaged ones are skipped, to be recomputed."""
        with suppress(OSError, KeyError, pa.ArrowException):
            for batch in _batches(self.vectors(model), _VECTORS.names):
                rows = batch["vector"].to_numpy(zero_copy_only=False)
                pairs = zip(batch["key"].to_pylist(), rows, strict=True)
                yield valid_vectors({key: np.asarray(row, "<f4").tobytes() for key, row in pairs})

    def measure_vectors(self, model: str) -> Iterator[tuple[str, int, float]]:
        """Yield the key, dimension and norm of every vector, including damaged ones."""
        for batch in _batches(self.vectors(model), _VECTORS.names):
            rows = batch["vector"].to_numpy(zero_copy_only=False)
            for key, row in zip(batch["key"].to_pylist(), rows, strict=True):
                yield (key, 0, 0.0) if row is None else (key, len(row), float(np.linalg.norm(row)))

    def move_to(self, other: "Snapshot") -> None:
        """Move these files over another snapshot's. The manifest goes last, marking completion."""
        with locked(make_private_folder(other.folder) / "lock"):
            other._manifest.unlink(missing_ok=True)
            for file in [*self.folder.glob("*.parquet"), self._manifest]:
                file.replace(other.folder / file.name)


def valid_vectors(vectors: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return only the float32 vectors of unit length, dropping the rest as corrupt."""
    return {
        key: vector
        for key, vector in vectors.items()
        if isinstance(vector, bytes)
        and len(vector) % 4 == 0
        and abs(np.linalg.norm(np.frombuffer(vector, "<f4")) - 1) < NORM_TOLERANCE
    }


def write_table(path: Path, schema: pa.Schema, rows: Iterable[Sequence[Any]]) -> None:
    with (
        open(path, "wb", opener=private_opener) as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for batch in batched(rows, _ROWS):
            writer.write_batch(pa.record_batch(list(map(list, zip(*batch, strict=True))), schema))


def read_table(path: Path, columns: list[str] | None = None) -> Iterator[tuple[Any, ...]]:
    for batch in _batches(path, columns):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _batches(path: Path, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    with open(path, "rb") as file:
        table = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        yield from table.iter_batches(_ROWS, columns=columns, use_threads=False)


def _record_row(record: Record) -> tuple[object, ...]:
    places = [(place.source, place.title, place.level) for place in record.occurrences]
    return record.id, sha256(record.text), record.text, *map(list, zip(*places, strict=True))


T = TypeVar("T")


def write_handoff(path: Path, results: Iterable[object]) -> Path:
    """Write a task's results to a Parquet file for the next task, and return its path."""
    # Prefect stores the values that tasks pass each other unencrypted, so tasks pass only paths.
    rows = ([msgspec.json.encode(result)] for result in results)
    write_table(path, pa.schema({"item": pa.string()}), rows)
    return path


def read_handoff(path: Path, kind: type[T]) -> Iterator[T]:
    """Yield the results that `write_handoff` wrote, decoded as `kind`."""
    return (msgspec.json.decode(encoded, type=kind) for (encoded,) in read_table(path))
