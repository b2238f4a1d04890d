"""Read the files that people write, however their editors saved them."""

import os
import re
from typing import Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.text import decode, trimmed

MOST_BYTES = 4 << 20

# What makes a line wrong that looks right.
_SLIPS = (
    ("[\u00a0\u202f]", "Replace the no-break space with a plain one."),
    ("^```", "Take out the Markdown fence."),
    ("[:=] *[\u201c\u2018]", "Replace the curly quotes with straight ones."),
    (r'= *"[A-Za-z]:\\[^\\]', "Put a path with backslashes in single quotes."),
    (r"= *(?:True|False|TRUE|FALSE)\b", "Write true and false in small letters."),
)


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES >> 20} MB")
        return trimmed(decode(content))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"Cannot read {path}: it is nested too deeply.") from error
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        slip = slip_in(text.split("\n")[int(place[1]) - 1]) if place else ""
        raise InputError(f"Cannot read {path}: {error}. {slip}".rstrip()) from error


def slip_in(lines: str) -> str:
    """Advice on the lines that a parser stopped at, if their fault is one that is hard to see."""
    return next((advice for sign, advice in _SLIPS if re.search(sign, lines, re.M)), "")


def folded(word: str) -> str:
    """A key or a keyword, without the case and the spaces that it was typed with."""
    return word.strip().lower()
