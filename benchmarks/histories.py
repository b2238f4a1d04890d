"""Replay real agents' histories through the installed hooks, and mine the same histories.

REPLAY is the program that plays a folder of transcripts and scores what the agent was told. Each
FOLDER is one project's history.
"""

import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import click

from benchmarks.timed_commands import BIN, mem, run

PROJECT = "history"
"""The project that the replay learns into."""


def advice_in(home: Path) -> set[tuple[str, str]]:
    os.environ |= {"POIMEN_HOME": str(home), "POIMEN_PROJECT": PROJECT}
    listed = mem("lessons", "--all").answer["lessons"]
    return {(lesson["kind"], lesson["fix"]) for lesson in listed if lesson["kind"] != "work"}


def report_replay(replay: str, folder: Path, home: Path, told: Path | None) -> Counter[str]:
    keep = ["--told", str(told / f"{folder.name}.jsonl")] if told else []
    score = run([replay, str(folder), "--home", str(home), *keep]).answer
    totals = Counter({name: score[name] for name in ("passed", "held", "interrupted")})
    print(f"{folder.name}: {json.dumps(totals)}, longest brief {score['longest_brief']}")
    for mistake, row in score["mistakes"].items():
        print(
            f"  {mistake:14}{row['repeats']:3} repeats{row['warned']:4} warned{row['told']:4} told"
        )
        totals.update(row)
    return totals


def report_mining(folder: Path, home: Path, by_hooks: set[tuple[str, str]]) -> None:
    os.environ["POIMEN_HOME"] = str(home)
    mined = mem("mine", str(folder))
    by_mining = advice_in(home)
    print(
        f"  mined in {mined.seconds:.0f} s and {mined.megabytes:.0f} MB: "
        f"{len(by_mining & by_hooks)} of the hooks' {len(by_hooks)} fixes, "
        f"and {len(by_mining - by_hooks)} others",
        flush=True,
    )
    for kind, fix in sorted(by_mining ^ by_hooks):
        print(f"    only by {'hooks' if (kind, fix) in by_hooks else 'mining'}: {fix}")


@click.command(help=__doc__)
@click.argument("replay", type=click.Path(exists=True, dir_okay=False, resolve_path=True))
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--told", type=click.Path(exists=True, path_type=Path), help="A folder for the texts."
)
def main(replay: str, folders: tuple[Path, ...], told: Path | None) -> None:
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    totals = Counter[str]()
    for folder in folders:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            totals.update(report_replay(replay, folder, Path(scratch, "hooks"), told))
            report_mining(folder, Path(scratch, "mined"), advice_in(Path(scratch, "hooks")))
    repeats, passed = totals["repeats"], totals["passed"]
    print(
        f"Of {repeats} repeats, {totals['warned'] / repeats:.1%} warned and "
        f"{totals['told'] / repeats:.1%} told. Of {passed:,} commands that passed, "
        f"{totals['held'] / passed:.2%} held and {totals['interrupted'] / passed:.2%} interrupted."
    )


if __name__ == "__main__":
    main()
