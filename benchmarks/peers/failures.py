"""Recognising a failure that recurs, as `benchmarks.recurrences` scores it, and how soon."""

import json
from collections.abc import Iterator
from statistics import mean, median

from benchmarks.peers.bench import Bench, Figure
from benchmarks.peers.drivers.poimen import PROJECT
from benchmarks.peers.speed import in_turns
from benchmarks.peers.systems import FIXCACHE, POIMEN

LOOKUPS = 40


def failures(bench: Bench) -> Iterator[Figure]:
    lines = (bench.data / "failures" / "recurrences.jsonl").read_bytes().splitlines()
    runs = [one for one in map(json.loads, lines) if one["exit"]]
    taught, later = [one for one in runs if one["stored"]], [one for one in runs if one["run"] != 1]
    own, peer = bench.systems(POIMEN, FIXCACHE)
    folder = bench.scratch / "failures"

    recall, wrong = {}, {}
    for system in (own, peer):
        answers = system.drive(
            folder / system.name,
            "recall",
            lessons=[(one["output"], one["tool"], one["fault"]) for one in taught],
            failures=[(one["output"], one["tool"]) for one in later],
        ).answer
        pairs = [(answer, one["expect"]) for answer, one in zip(answers, later, strict=True)]
        recall[system.name] = 100 * mean(answer == right for answer, right in pairs if right)
        wrong[system.name] = 100 * mean(answer not in (None, right) for answer, right in pairs)
    yield Figure("Recurring failures recognised", "%", recall)
    yield Figure("Wrong fixes", "%", wrong)

    def mem(turn: int) -> float:
        command = ["lookup", "--json", "--project", PROJECT]
        home = str(folder / POIMEN)
        return own.run("mem", *command, stdin=taught[turn]["output"], POIMEN_HOME=home).seconds

    def fixcache(turn: int) -> float:
        command = ["--db", folder / FIXCACHE / "fixcache.db", "darwin", "classify", "--json", "-"]
        return peer.run("fixcache", *command, stdin=taught[turn]["output"]).seconds

    times = in_turns({POIMEN: mem, FIXCACHE: fixcache}, min(bench.scaled(LOOKUPS), len(taught)))
    medians = {name: 1000 * median(seconds) for name, seconds in times.items()}
    yield Figure("Look-up from a fresh process", "ms", medians)
