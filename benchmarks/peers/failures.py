"""Accuracy and speed in recognising a recurring failure, scored as in `benchmarks.recurrences`."""

from collections.abc import Iterator
from statistics import median

from benchmarks.peers.bench import Bench, Figure
from benchmarks.peers.drivers.poimen import PROJECT
from benchmarks.peers.speed import interleave
from benchmarks.peers.systems import FIXCACHE, POIMEN
from benchmarks.recurrences import read_failures, recall_and_wrong, taught_and_asked

LOOKUPS = 40


def failures(bench: Bench) -> Iterator[Figure]:
    taught, later = taught_and_asked(read_failures(bench.data / "failures" / "recurrences.jsonl"))
    own, peer = bench.systems(POIMEN, FIXCACHE)
    folder = bench.scratch / "failures"

    recall, wrong = {}, {}
    for system in (own, peer):
        answers = system.drive(
            folder / system.name,
            "recall",
            lessons=[(run["output"], run["tool"], run["fault"]) for run in taught],
            failures=[(run["output"], run["tool"]) for run in later],
        ).answer
        recall[system.name], wrong[system.name] = (
            100 * share for share in recall_and_wrong(later, answers)
        )
    yield Figure("Failures recognised, development set", "%", recall)
    yield Figure("Wrong fixes, development set", "%", wrong)

    def mem(turn: int) -> float:
        command = ["lookup", "--json", "--project", PROJECT]
        home = str(folder / POIMEN)
        return own.run("mem", *command, stdin=taught[turn]["output"], POIMEN_HOME=home).seconds

    def fixcache(turn: int) -> float:
        command = ["--db", folder / FIXCACHE / "fixcache.db", "darwin", "classify", "--json", "-"]
        return peer.run("fixcache", *command, stdin=taught[turn]["output"]).seconds

    times = interleave({POIMEN: mem, FIXCACHE: fixcache}, min(bench.scaled(LOOKUPS), len(taught)))
    medians = {name: 1000 * median(seconds) for name, seconds in times.items()}
    yield Figure("Look-up from a fresh process", "ms", medians)
