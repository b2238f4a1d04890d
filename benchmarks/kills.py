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
    """Batches of which only a part is there."""
    unacknowledged: int
    """Batches that are there whole, though their writers were killed before they said so."""
    torn: int
    segments: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not (self.lost or self.halves or self.problems)


class ReportingLog(FileLog):
    """Says when it starts to write, since most writers are only waiting at most moments."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        super().__init__(folder, segment_bytes=32 << 10)
        self._say = say

    def _write(self, batch: bytes) -> None:
        """In two parts, because a kill never lands inside one small `write`."""
        self._say("writing")
        cut = random.randrange(1, len(batch))
        super()._write(batch[:cut])
        super()._write(batch[cut:])


def open_memory(home: Path, say: Callable[[str], None] = lambda _: None) -> Memory:
    store = open_store(home, "shop", HashEmbedder())
    store.log = ReportingLog(store.log.folder, say)
    return memory_from_stores([store])


def write_forever(home: Path, life: int, pipe: int) -> None:
    """Add notes in pairs, and say how far each pair has got."""

    def say(word: str) -> None:
        os.write(pipe, f"{word} {life} {number}\n".encode())

    random.seed(life)
    logging.disable(logging.WARNING)
    memory = open_memory(home, say)
    for number in count():
        memory.add_many({"text": text} for text in pair(life, number))
        say("acknowledged")


def pair(life: int, number: int) -> list[str]:
    return [f"Note {number} of writer {life}, {half} half." for half in ("first", "second")]


class WriterPool:
    """The living writers, and what all that ever lived have said."""

    def __init__(self, home: Path) -> None:
        self.living: dict[int, BaseProcess] = {}
        self.said: dict[tuple[int, int], str] = {}
        self.problems: list[str] = []
        self._home, self._lives = home, count()
        self._heard, self._pipe = os.pipe()

    def start_one(self) -> None:
        life = next(self._lives)
        self.living[life] = multiprocessing.get_context("fork").Process(
            target=write_forever, args=(self._home, life, self._pipe), daemon=True
        )
        self.living[life].start()

    def kill(self, life: int) -> None:
        writer = self.living.pop(life)
        writer.kill()
        writer.join()
        if writer.exitcode != -signal.SIGKILL:
            self.problems.append(f"Writer {life} failed by itself.")
        writer.close()

    def next_to_write(self) -> int:
        """Wait for a living writer to start a write, or to fail."""
        self.listen()
        while True:
            ends = {writer.sentinel: life for life, writer in self.living.items()}
            ready, _, _ = select.select([self._heard, *ends], [], [])
            if lives := [*self.listen(), *(ends[one] for one in ready if one in ends)]:
                return lives[-1]

    def listen(self) -> list[int]:
        """Note what has been said since the last time. Returns who has started a write."""
        writing = []
        while select.select([self._heard], [], [], 0)[0]:
            for line in os.read(self._heard, 1 << 20).decode().splitlines():
                word, life, number = line.split()
                self.said[int(life), int(number)] = word
                writing += [int(life)] if word == "writing" else []
        return writing

    def close(self) -> None:
        for life in [*self.living]:
            self.kill(life)
        self.listen()
        os.close(self._heard)
        os.close(self._pipe)


def run(home: Path, kills: int, seed: int) -> Result:
    """Two kills in three are of the writer that has just started to write. The third is of any."""
    dice = random.Random(seed)
    with open_memory(home.with_name("warm")) as warm:  # Each fork then starts with its imports.
        warm.add("Warm.")
    with closing(WriterPool(home)) as crew:
        for _ in range(kills):
            while len(crew.living) < WRITERS:
                crew.start_one()
            for _ in range(dice.randint(1, 3)):
                writing = crew.next_to_write()
            time.sleep(dice.choice([0, 0.001, 0.005]) * dice.random())
            crew.kill(writing if dice.random() < 2 / 3 else dice.choice([*crew.living]))
    return examine(home, crew)


def examine(home: Path, crew: WriterPool) -> Result:
    with open_memory(home) as memory:
        problems = [*crew.problems, *memory.verify().problems]
        found = {key: sum(is_live(memory, text) for text in pair(*key)) for key in crew.said}
    acknowledged = {key for key, word in crew.said.items() if word == "acknowledged"}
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
