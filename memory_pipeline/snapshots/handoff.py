"""Parquet files in which one task leaves its results for the next.

Prefect stores what tasks pass each other in clear, so they pass these files' paths.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import pyarrow as pa

from memory_pipeline.snapshots.snapshot import read_table, write_table

T = TypeVar("T")


def hand_off(path: Path, items: Iterable[object]) -> Path:
    rows = ([msgspec.json.encode(item)] for item in items)
    write_table(path, pa.schema({"item": pa.string()}), rows)
    return path


def take_over(path: Path, kind: type[T]) -> Iterator[T]:
    return (msgspec.json.decode(item, type=kind) for (item,) in read_table(path))
