"""Run Poimen beside mem0, Chroma and fixcache. DATA has `retrieval/` and `failures/`."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from benchmarks.peers import chart
from benchmarks.peers.bench import Bench, Figure
from benchmarks.peers.failures import failures
from benchmarks.peers.growth import growth
from benchmarks.peers.quality import quality, rerank
from benchmarks.peers.results import describe, read_results, save_result
from benchmarks.peers.speed import fresh, ingest, warm
from benchmarks.peers.systems import CHECKOUT

WORK = CHECKOUT / ".peers"
CHART = CHECKOUT / "docs" / "images" / "side-by-side.svg"
MEASURES: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    measure.__name__: measure
    for measure in (fresh, warm, ingest, failures, growth, quality, rerank)
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(MEASURES)), help="Default: all.")
@click.option("--trial", is_flag=True, help="Time a twentieth of the work, and keep no figures.")
def main(data: Path, only: tuple[str, ...], trial: bool) -> None:
    _use_default_settings()
    WORK.mkdir(exist_ok=True)
    file = WORK / "results.json"
    # Beside the peers' stores, so that all write to the same disk.
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        bench = Bench(data.resolve(), WORK, Path(scratch), 0.05 if trial else 1)
        for name in only or MEASURES:
            figures = list(MEASURES[name](bench))
            click.echo("\n".join(map(describe, figures)))
            if not trial:
                save_result(file, name, figures)
    known = {
        figure.name: figure for result in read_results(file).values() for figure in result.figures
    }
    if not trial and known.keys() >= chart.PANELS.keys():
        CHART.write_text(chart.draw(known))
        click.echo(f"Wrote {file} and {CHART}")


def _use_default_settings() -> None:
    for variable in list(os.environ):
        if variable.startswith("POIMEN_") or variable == "PYTHONDONTWRITEBYTECODE":
            del os.environ[variable]


if __name__ == "__main__":
    main()
