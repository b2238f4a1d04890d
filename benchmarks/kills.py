"""Eight processes write to one project, and are killed again and again. Is anything lost?"""

import json
import logging
import multiprocessing
import os
import random
import select
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import count
from multiprocessing.process import BaseProcess
from pathlib import Path

import click

from benchmarks.hash_embedder import HashEmbedder
from memory_pipeline import Memory
from memory_pipeline.domain.errors import UnknownIdError
from memory_pipeline.domain.records import record_id
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.log.segments import sealed_segments
from memory_pipeline.memory.facade import memory_from_stores
from memory_pipeline.memory.store_factory import open_store

WRITERS = 8


@dataclass(frozen=True)
class Result:
    acknowledged: int
    lost: int
    halves: int
    """Batches that were only partly stored."""
    unacknowledged: int
    """Batches that were fully stored, but whose writers were killed before acknowledging."""
    torn: int
    segments: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not (self.lost or self.halves or self.problems)


class ReportingLog(FileLog):
    """A log that reports when a write starts, so that kills can be aimed at writes."""

    def __init__(self, folder: Path, report: Callable[[str], None]) -> None:
        super().__init__(folder, segment_bytes=32 << 10)
        self._report = report

    def _write(self, batch: bytes) -> None:
        """Write in two parts, because a kill never lands inside one small `write`."""
        self._report("writing")
        cut = random.randrange(1, len(batch))
        super()._write(batch[:cut])
        super()._write(batch[cut:])


def open_memory(home: Path, report: Callable[[str], None] = lambda _: None) -> Memory:
    store = open_store(home, "shop", HashEmbedder())
    store.log = ReportingLog(store.log.folder, report)
    return memory_from_stores([store])


def write_forever(home: Path, writer_id: int, pipe: int) -> None:
    """Add notes in pairs, and report each pair's progress through a pipe."""

    def report(word: str) -> None:
        os.write(pipe, f"{word} {writer_id} {number}\n".encode())

    random.seed(writer_id)
    logging.disable(logging.WARNING)
    memory = open_memory(home, report)
    for number in count():
        memory.add_many({"text": text} for text in pair(writer_id, number))
        report("acknowledged")


def pair(writer_id: int, number: int) -> list[str]:
    return [f"Note {number} of writer {writer_id}, {half} half." for half in ("first", "second")]


class WriterPool:
    """The running writer processes, and the progress that every writer has reported."""

    def __init__(self, home: Path) -> None:
        self.running: dict[int, BaseProcess] = {}
        self.progress: dict[tuple[int, int], str] = {}
        self.problems: list[str] = []
        self._home, self._writer_ids = home, count()
        self._read_end, self._write_end = os.pipe()

    def start_one(self) -> None:
        writer_id = next(self._writer_ids)
        self.running[writer_id] = multiprocessing.get_context("fork").Process(
            target=write_forever, args=(self._home, writer_id, self._write_end), daemon=True
        )
        self.running[writer_id].start()

    def kill(self, writer_id: int) -> None:
        writer = self.running.pop(writer_id)
        writer.kill()
        writer.join()
        if writer.exitcode != -signal.SIGKILL:
            self.problems.append(f"Writer {writer_id} failed by itself.")
        writer.close()

    def next_to_write(self) -> int:
        """Wait for a writer to start a write or to fail, and return its id."""
        self.listen()
        while True:
            ends = {writer.sentinel: writer_id for writer_id, writer in self.running.items()}
            ready, _, _ = select.select([self._read_end, *ends], [], [])
            if writer_ids := [*self.listen(), *(ends[fd] for fd in ready if fd in ends)]:
                return writer_ids[-1]

    def listen(self) -> list[int]:
        """Read new progress reports, and return the ids of the writers that started a write."""
        writing = []
        while select.select([self._read_end], [], [], 0)[0]:
            for line in os.read(self._read_end, 1 << 20).decode().splitlines():
                word, writer_id, number = line.split()
                self.progress[int(writer_id), int(number)] = word
                writing += [int(writer_id)] if word == "writing" else []
        return writing

    def close(self) -> None:
        for writer_id in [*self.running]:
            self.kill(writer_id)
        self.listen()
        os.close(self._read_end)
        os.close(self._write_end)


def run(home: Path, kills: int, seed: int) -> Result:
    """Kill writers repeatedly: the one that is writing two times in three, else a random one."""
    rng = random.Random(seed)
    with open_memory(home.with_name("warm")) as warm:  # Each fork then starts with its imports.
        warm.add("Warm.")
    with closing(WriterPool(home)) as pool:
        for _ in range(kills):
            while len(pool.running) < WRITERS:
                pool.start_one()
            for _ in range(rng.randint(1, 3)):
                writing = pool.next_to_write()
            time.sleep(rng.choice([0, 0.001, 0.005]) * rng.random())
            pool.kill(writing if rng.random() < 2 / 3 else rng.choice([*pool.running]))
    return examine(home, pool)


def examine(home: Path, pool: WriterPool) -> Result:
    with open_memory(home) as memory:
        problems = [*pool.problems, *memory.verify().problems]
        found = {key: sum(is_live(memory, text) for text in pair(*key)) for key in pool.progress}
    acknowledged = {key for key, word in pool.progress.items() if word == "acknowledged"}
    log = FileLog(home / "log/shop/learn")
    return Result(
        acknowledged=len(acknowledged),
        lost=sum(found[key] < 2 for key in acknowledged),
        halves=sum(notes == 1 for notes in found.values()),
        unacknowledged=sum(found[key] == 2 for key in found.keys() - acknowledged),
        torn=len(log.torn_writes()),
        segments=len(sealed_segments(log.folder)),
        problems=problems,
    )


def is_live(memory: Memory, text: str) -> bool:
    try:
        return memory.show(record_id(text)).state == "live"
    except UnknownIdError:
        return False


@click.command(help=__doc__)
@click.option("--kills", default=1000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result = run(Path(folder) / "home", kills, seed)
    print(json.dumps({"kills": kills, **asdict(result)}))
    if not result.ok:
        raise click.ClickException("The store did not hold.")


if __name__ == "__main__":
    main()
