"""How often does the excerpt of a CI log hold a line of the part that explains its failure?"""

import json
import re
from pathlib import Path

import click

from memory_pipeline import signature

SHORTEST_LINE = 12


def bare(text: str) -> str:
    return "".join(re.sub(r"\x1b?\[[0-9;]*[mK]", "", text).split())


def finds(excerpt: str, chunk: str) -> bool:
    lines = map(bare, chunk.splitlines())
    return any(len(line) >= SHORTEST_LINE and line in bare(excerpt) for line in lines)


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(file: Path) -> None:
    logs = [json.loads(line) for line in file.read_bytes().splitlines()]
    excerpts = {
        "The excerpt": [
            signed.excerpt if (signed := signature(row["log"])) else "" for row in logs
        ],
        "The last 2,000 characters": [row["log"][-2000:] for row in logs],
    }
    for label, texts in excerpts.items():
        found = sum(finds(text, row["chunk"]) for text, row in zip(texts, logs, strict=True))
        longest = max(map(len, texts))
        print(
            f"{label}: {found} of {len(logs)} ({found / len(logs):.1%}); at most {longest:,} long"
        )


if __name__ == "__main__":
    main()
