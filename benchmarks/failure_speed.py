"""A fresh `mem lookup` among many lessons against a bare interpreter, and signing large outputs."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random
from statistics import median

import click

from benchmarks.programs import mem, run
from memory_pipeline import Memory

LESSONS = 10_000
RUNS = 40
ERROR = "ModuleNotFoundError: No module named 'package_{}'\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "/srv/shop/app.py", line 3, in <module>\n'
SHAPES: dict[str, Callable[[Random], str]] = {
    "a build log": lambda rng: f"[{rng.random():.0%}] Compiling src/part_{rng.getrandbits(24)}.c\n",
    "a log of errors": lambda rng: f"src/a.c:1:1: error: no member 'm{rng.getrandbits(40):x}z'\n",
    "one line": lambda rng: f'{{"step":{rng.getrandbits(24)},"path":"/a/b.c","errors":0}},',
}


def teach_many() -> None:
    with Memory() as memory:
        for number in range(LESSONS):
            memory.teach(TRACEBACK + ERROR.format(number), fix=f"pip install package-{number}")


def report_lookup(folder: Path) -> None:
    teach_many()
    for label, number in (("exact", LESSONS // 2), ("family", LESSONS)):
        (file := folder / "failure.log").write_text(TRACEBACK + ERROR.format(number))
        pairs = [
            (mem("lookup", "--file", str(file)), run([sys.executable, "-c", "pass"]))
            for _ in range(RUNS)
        ]
        ours, bare = (median(one.seconds for one in runs) for runs in zip(*pairs, strict=True))
        grades = [match["match"] for match in pairs[0][0].answer["matches"]]
        print(
            f"Look-up, {label} (got {grades}), among {LESSONS:,} lessons: {ours * 1000:.0f} ms; "
            f"python -c pass: {bare * 1000:.0f} ms; ratio {ours / bare:.1f}"
        )


def report_signing(folder: Path) -> None:
    for shape, piece in SHAPES.items():
        seconds = []
        for megabytes in (10, 100):
            with open(file := folder / "large.log", "w") as log:
                rng = Random(0)
                for half in (1, 2):
                    while log.tell() < half * megabytes * 500_000:
                        log.write("".join(piece(rng) for _ in range(1000)))
                    log.write(ERROR.format("x").replace("\n", piece(rng)[-1]) * (half == 1))
            signed = mem("sig", "--file", str(file))
            seconds.append(signed.seconds)
            print(
                f"Signing {shape} of {megabytes} MB: {signed.seconds:.1f} s, "
                f"{signed.megabytes:.0f} MB; {signed.answer['summary'][:60]}"
            )
        print(f"  Ten times the size takes {seconds[1] / seconds[0]:.1f} times as long")


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"POIMEN_HOME": f"{folder}/home", "POIMEN_PROJECT": "speed"}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        report_signing(Path(folder))
        report_lookup(Path(folder))


if __name__ == "__main__":
    main()
