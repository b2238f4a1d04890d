"""Teach the stored failures of each file, then look up their recurrences and their look-alikes."""

import json
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import click

from memory_pipeline import Memory
from memory_pipeline.memory.lessons.classification import classifier
from memory_pipeline.signatures.tool_rules import RULES

Failed = dict[str, Any]


def read_failures(file: Path) -> list[Failed]:
    return [run for run in map(json.loads, file.read_bytes().splitlines()) if run["exit"]]


def taught_and_asked(failures: list[Failed]) -> tuple[list[Failed], list[Failed]]:
    return [run for run in failures if run["stored"]], [run for run in failures if run["run"] != 1]


def recall_and_wrong(asked: list[Failed], answers: list[str | None]) -> tuple[float, float]:
    """Return recall among look-ups that have a right answer, and wrong fixes among all."""
    pairs = [(answer, run["expect"]) for answer, run in zip(answers, asked, strict=True)]
    recall = mean(answer == right for answer, right in pairs if right)
    return recall, mean(answer not in (None, right) for answer, right in pairs)


def score(failures: list[Failed], show_misses: bool) -> str:
    """Teach each fault's name as its fix, and score the first exact match of each look-up."""
    (taught, asked), answers = taught_and_asked(failures), []
    with tempfile.TemporaryDirectory() as home, Memory(home, "benchmark") as memory:
        for run in taught:
            memory.teach(run["output"], fix=run["fault"], tool=run["tool"])
        for run in asked:
            matches = memory.lookup(run["output"], tool=run["tool"])
            answers.append(next((match.fix for match in matches if match.match == "exact"), None))
            if show_misses and answers[-1] != run["expect"]:
                print(f"  {run['id']}: expected {run['expect']}, got {answers[-1]}")
        named = [
            bool(signed and str(run["cause"]) in signed.summary)
            for run in failures
            for signed in [memory.signature(run["output"], tool=run["tool"])]
        ]
    recall, wrong = recall_and_wrong(asked, answers)
    return (
        f"recall {recall:.1%} and wrong fix {wrong:.1%} in {len(asked)} look-ups, "
        f"cause in {mean(named):.1%} of {len(named)} summaries"
    )


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--misses", is_flag=True, help="Name each look-up that was missed or wrong.")
def main(files: tuple[Path, ...], misses: bool) -> None:
    for file in files:
        failures = read_failures(file)
        for label, rules in (("with", RULES), ("without", ())):
            with patch.object(classifier, "RULES", rules):
                print(f"{file.name}, {label} the tools' rules: {score(failures, misses)}")


if __name__ == "__main__":
    main()
