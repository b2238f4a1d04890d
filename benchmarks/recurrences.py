"""Teach the stored failures of each file, then look up their recurrences and their look-alikes."""

import json
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import click

from memory_pipeline import Memory
from memory_pipeline.memory.lessons import signing
from memory_pipeline.signatures.tools import RULES


def score(failures: list[dict[str, Any]], show_misses: bool) -> str:
    """An answer is the first exact match. Each fix is taught as the name of its fault."""
    right, wrong, named = [], [], []
    with tempfile.TemporaryDirectory() as home, Memory(home, "benchmark") as memory:
        for one in failures:
            if one["stored"]:
                memory.teach(one["output"], fix=one["fault"], tool=one["tool"])
            signed = memory.signature(one["output"], tool=one["tool"])
            named.append(signed is not None and str(one["cause"]) in signed.summary)
        for one in (one for one in failures if one["run"] != 1):
            matches = memory.lookup(one["output"], tool=one["tool"])
            answer = next((match.fix for match in matches if match.match == "exact"), None)
            right += [answer == one["expect"]] if one["expect"] else []
            wrong.append(answer not in (None, one["expect"]))
            if show_misses and answer != one["expect"]:
                print(f"  {one['id']}: expected {one['expect']}, got {answer}")
    return (
        f"recall {mean(right):.1%} of {len(right)}, wrong fix {mean(wrong):.1%} of {len(wrong)}, "
        f"cause in {mean(named):.1%} of {len(named)} summaries"
    )


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--misses", is_flag=True, help="Name each look-up that was missed or wrong.")
def main(files: tuple[Path, ...], misses: bool) -> None:
    for file in files:
        failures = [one for one in map(json.loads, file.read_bytes().splitlines()) if one["exit"]]
        for label, rules in (("with", RULES), ("without", ())):
            with patch.object(signing, "RULES", rules):
                print(f"{file.name}, {label} the tools' rules: {score(failures, misses)}")


if __name__ == "__main__":
    main()
