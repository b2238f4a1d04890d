"""The input (`Bench`) and the output (`Figure`) of each side-by-side measurement."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.peers.embedding_cache import CachedEmbedder
from benchmarks.peers.systems import POIMEN, System, peer, poimen
from benchmarks.retrieval_sets import RetrievalSet, read_sets


class Figure(NamedTuple):
    name: str
    unit: str
    values: dict[str, float]
    """The figure's values, keyed by system or by number of records."""


@dataclass
class Bench:
    data: Path
    work: Path
    """The folder that is kept between runs."""
    scratch: Path
    share: float
    """The fraction of the usual numbers of records and runs to use."""

    @cached_property
    def sets(self) -> list[RetrievalSet]:
        if sets := read_sets(self.data / "retrieval"):
            return sets
        raise click.ClickException(f"{self.data / 'retrieval'} has no sets in the BEIR layout.")

    def systems(self, *names: str) -> list[System]:
        return [poimen(self.scratch) if name == POIMEN else peer(name, self.work) for name in names]

    def embedder(self, precision: str) -> CachedEmbedder:
        return CachedEmbedder(precision, self.work)

    def scaled(self, count: int) -> int:
        return max(round(count * self.share), 2)
