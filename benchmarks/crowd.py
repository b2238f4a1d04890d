"""Many clients read and write at once, and then the server is killed under them."""

import json
import random
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import click
import numpy as np

from benchmarks.team_server import make_client_home, serving
from memory_pipeline import Memory, PoimenError
from memory_pipeline.config.locations import project_root

PROJECTS = ("crowd-shop", "crowd-blog")


@dataclass
class Tally:
    seconds: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    acknowledged: list[tuple[str, str]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def work(memory: Memory, seed: int, killed: threading.Event, tally: Tally) -> None:
    notes = sorted((project_root() / "data/knowledge").glob("*.md"))
    words, rng = " ".join(note.read_text() for note in notes).split(), random.Random(seed)

    def text(length: int) -> str:
        return " ".join(rng.choices(words, k=length))

    def error() -> str:
        return f"KeyError: 'field_{rng.randrange(500)}_name'"

    def add() -> None:
        tally.acknowledged.append((memory.project, memory.add(text(40)).id))

    def teach() -> None:
        taught = memory.teach(error(), fix=text(12))
        if not taught.warnings:  # Otherwise it is only queued.
            tally.acknowledged.append((memory.project, taught.id))

    mix: dict[str, tuple[int, Callable[[], object]]] = {
        "query": (45, lambda: memory.query(text(6))),
        "add": (25, add),
        "lookup": (20, lambda: memory.lookup(error())),
        "teach": (5, teach),
        "context": (5, lambda: memory.context(task=text(6))),
    }
    while not killed.is_set():
        [name] = rng.choices(list(mix), [share for share, _ in mix.values()])
        started = time.perf_counter()
        try:
            mix[name][1]()
        except PoimenError as fault:
            tally.errors += [] if killed.is_set() else [str(fault)]
        else:
            tally.seconds[name].append(time.perf_counter() - started)


def is_present(memory: Memory, id: str) -> bool:
    try:
        return memory.show(id).state == "live"
    except PoimenError:
        return False


@click.command(help=__doc__)
@click.option("--clients", default=32, show_default=True)
@click.option("--seconds", default=60, show_default=True)
def main(clients: int, seconds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, tally, killed = Path(name), Tally(), threading.Event()
        with serving(folder / "server") as served, ThreadPoolExecutor(clients) as threads:
            homes = [
                make_client_home(served, folder / f"client-{number}") for number in range(clients)
            ]
            memories = [Memory(home, PROJECTS[n % 2]) for n, home in enumerate(homes)]
            memories[0].add("The model is warm.")
            backend = memories[0].status().backend
            running = [
                threads.submit(work, client, n, killed, tally) for n, client in enumerate(memories)
            ]
            time.sleep(seconds)
            killed.set()
            served.process.kill()
            for future in running:
                future.result()
        lines = map(json.loads, served.log.read_text().splitlines())
        statuses = Counter(line["status"] for line in lines if "status" in line)
        with serving(folder / "server") as served:
            after = {
                name: Memory(make_client_home(served, folder / "after"), name) for name in PROJECTS
            }
            lost = sum(not is_present(after[project], id) for project, id in tally.acknowledged)
            is_sound = all(memory.verify().ok for memory in after.values())
    print(f"{clients} clients for {seconds} s on {backend}: {statuses.total():,} requests")
    print(f"By status: {dict(sorted(statuses.items()))}; errors in clients: {len(tally.errors)}")
    for kind, times in tally.seconds.items():
        p50, p99 = np.percentile(times, [50, 99]) * 1000
        print(f"{kind:8}{len(times):6,} calls, p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    print(f"Acknowledged writes: {len(tally.acknowledged):,}; lost: {lost}; verify: {is_sound}")
    if lost or tally.errors or not is_sound or max(statuses) > 201:
        raise click.ClickException(next(iter(tally.errors), "The server did not hold."))


if __name__ == "__main__":
    main()
