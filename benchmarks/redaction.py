"""Score redaction: on batches of secrets and of harmless lines, and on folders of real text.

The batches in `redaction.toml` are model-labelled. Their secret values are drawn at run time.
"""

import base64
import json
import string
import tomllib
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import click
from msgspec import Struct, convert

from memory_pipeline.redaction import redact

_ALPHANUMERIC = string.ascii_letters + string.digits
_MIN_LEAK = 8
"""A secret has leaked if this many consecutive characters of it remain."""

SHAPES: dict[str, Callable[[Random], str]] = {
    "password": lambda rng: "".join(rng.choices(_ALPHANUMERIC, k=14)),
    "long": lambda rng: "".join(rng.choices(_ALPHANUMERIC, k=40)),
    "hex": lambda rng: rng.randbytes(20).hex(),
    "uuid": lambda rng: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
    "base64": lambda rng: base64.b64encode(f"app:{SHAPES['password'](rng)}".encode()).decode(),
    "bytes": lambda rng: base64.b64encode(rng.randbytes(32)).decode(),
    "chosen": lambda rng: f"{rng.choice(['Harbour', 'Juniper', 'Mango'])}{rng.randint(10, 9999)}!",
}


class Batch(Struct):
    secrets: list[str]
    """Templates, each with a shape's name between `«` and `»` where the secret goes."""
    harmless: list[str]


class Planted(NamedTuple):
    text: str
    secret: str

    def leaks_into(self, text: str) -> bool:
        starts = range(len(self.secret) - _MIN_LEAK + 1)
        return any(self.secret[start : start + _MIN_LEAK] in text for start in starts)


BATCHES = convert(
    tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["batch"], list[Batch]
)


def planted(form: str, rng: Random) -> Planted:
    before, _, rest = form.partition("«")
    shape, _, after = rest.partition("»")
    secret = SHAPES[shape](rng)
    return Planted(before + secret + after, secret)


def leaked(batch: Batch, rng: Random) -> list[str]:
    cases = (planted(form, rng) for form in batch.secrets)
    return [case.text for case in cases if case.leaks_into(redact(case.text).text)]


def mangled(batch: Batch) -> list[str]:
    return [redact(text).text for text in batch.harmless if redact(text).secrets]


def texts_in(folder: Path) -> Iterator[str]:
    """Yield each Markdown file, and each string of each transcript."""
    for file in sorted(folder.rglob("*.md")):
        yield file.read_text("utf-8", "replace")
    for file in sorted(folder.rglob("*.jsonl")):
        for line in file.read_bytes().splitlines():
            yield from _strings(json.loads(line).get("message"))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def changed_lines(folder: Path) -> tuple[list[str], int]:
    """Return the lines that redaction changes, as they were, and the number of all lines."""
    changed, total = [], 0
    for text in texts_in(folder):
        pairs = list(zip(text.split("\n"), redact(text).text.split("\n"), strict=True))
        changed += [f"{old}\n  > {new}" for old, new in pairs if old != new]
        total += len(pairs)
    return changed, total


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--draws", default=1, show_default=True, help="Values for each form of secret.")
@click.option("--show", is_flag=True, help="Print what leaked, was mangled or was changed.")
def main(folders: tuple[Path, ...], draws: int, show: bool) -> None:
    for number, batch in enumerate(() if folders else BATCHES, 1):
        rng = Random(number)
        leaks, losses = [text for _ in range(draws) for text in leaked(batch, rng)], mangled(batch)
        print(
            f"Batch {number}: {len(leaks)} of {draws * len(batch.secrets)} secrets leaked, "
            f"{len(losses)} of {len(batch.harmless)} harmless texts mangled"
        )
        for text in [*leaks, *losses] if show else ():
            print(f"  {text!r}")
    for folder in folders:
        changed, total = changed_lines(folder)
        print(f"{folder.name}: {len(changed):,} of {total:,} lines, {len(changed) / total:.3%}")
        for line in dict.fromkeys(changed) if show else ():
            print(line)


if __name__ == "__main__":
    main()
