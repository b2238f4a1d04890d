"""The time and memory that `mem sig` takes on large outputs."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random

import click

from benchmarks.timed_commands import mem

ERROR = "ModuleNotFoundError: No module named 'package_{}'\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "/srv/shop/app.py", line 3, in <module>\n'
SHAPES: dict[str, Callable[[Random], str]] = {
    "a build log": lambda rng: f"[{rng.random():.0%}] Compiling src/part_{rng.getrandbits(24)}.c\n",
    "a log of errors": lambda rng: f"src/a.c:1:1: error: no member 'm{rng.getrandbits(40):x}z'\n",
    "one line": lambda rng: f'{{"step":{rng.getrandbits(24)},"path":"/a/b.c","errors":0}},',
}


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


if __name__ == "__main__":
    main()
