"""Turn bytes and strings from outside into text that every store accepts."""

import codecs
import os
import re
from typing import Any

from memory_pipeline.domain.errors import InputError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark is a prefix of this one.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ESCAPED_BYTES = re.compile("[\udc80-\udcff]+")
_SURROGATE = "[\ud800-\udfff]"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_SAMPLE = 8192
# Compiled only when a file has a zero byte. In UTF-16, CR LF CR is two letters of Malayalam.
_NARROW = rb"[ -~]{8}|\r\n(?!\r)"
_WIDE = rb"(?:[\t\n\r -~]\0){4}"


def decode_text(content: bytes) -> str:
    """Read UTF-8, UTF-16, UTF-32 or Windows-1252. Raises `ValueError` for binary data."""
    text = _decoded(content, "surrogateescape")
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) > len(sample) / 100:
        raise ValueError("binary data, not text")
    return clean(text.removeprefix("\ufeff"))


def decode_output(content: bytes) -> str:
    """What text there is, even in a binary or torn file."""
    return clean(_decoded(content, "replace").removeprefix("\ufeff"))


def has_unknown_encoding(content: bytes) -> bool:
    """Whether more is not UTF-8 than the accents of a Western text would explain."""
    sample = content[:_SAMPLE].decode("utf-8", "surrogateescape")
    foreign = sum(map(len, _ESCAPED_BYTES.findall(sample)))
    return encoding_of(content) == "utf-8" and foreign > max(len(sample) / 5, 8)


def clean(text: str) -> str:
    """Text with Unix line ends, and without colour codes or what databases reject."""
    if not text.isascii():
        text = replace_surrogates(_ESCAPED_BYTES.sub(_recover, text))
    return _COLOUR.sub("", text.replace("\0", "")).replace("\r\n", "\n").replace("\r", "\n")


def trim_lines(text: str) -> str:
    """Without the spaces and tabs at the ends of its lines, which editors add and drop unasked."""
    return "\n".join([line.rstrip(" \t") for line in text.split("\n")])


def replace_surrogates(text: str) -> str:
    """Text that JSON can carry: a byte that was not UTF-8 becomes U+FFFD."""
    return re.sub(_SURROGATE, "\ufffd", text)


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def stored_path(text: str) -> str:
    """A path that was stored as text, in the form that this process's locale can open."""
    return os.fsdecode(text.encode())


def encoding_of(content: bytes) -> str:
    for mark, encoding in _BOMS:
        if content.startswith(mark):
            return encoding
    # UTF-16 without a mark shows in the zero halves of its spaces and Latin letters.
    sample = content[:_SAMPLE]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    is_wide = max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 50
    if is_wide and not _narrow_start(sample):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _decoded(content: bytes, errors: str) -> str:
    """PowerShell's `>>` appends UTF-16 to any file, and other programs append UTF-8 to its own."""
    has_wide = b"\0" in content and re.search(_WIDE, content)
    if has_wide and not content.startswith(codecs.BOM_UTF16_BE):
        start, end = _narrow_start(content), _narrow_end(content)
        wide = content[start:end]
        if len(wide) < len(content) and len(wide) % 2 == 0 and wide.endswith(b"\n\0"):
            middle = wide.decode("utf-16-le", "replace").removeprefix("\ufeff")
            head, tail = (part.decode("utf-8", errors) for part in (content[:start], content[end:]))
            return head + middle + tail
    return content.decode(encoding_of(content), errors)


def _narrow_start(content: bytes) -> int:
    """How many bytes before the first UTF-16 character are text of one byte a letter."""
    head = content.partition(b"\0")[0][:-1]
    if content.startswith(codecs.BOM_UTF16_LE) or not re.search(_NARROW, head):
        return 0
    line = head.rfind(b"\n") + 1
    return len(head) if re.fullmatch(rb"[\t -~]*", head[line:]) else line


def _narrow_end(content: bytes) -> int:
    """Where such lines begin after the last one."""
    tail = content.rpartition(b"\0")[2]
    return len(content) - (len(tail) if tail.endswith(b"\n") and re.search(_NARROW, tail) else 0)


def _recover(escaped: re.Match[str]) -> str:
    """Python escapes the bytes that it could not decode, as in arguments under `LC_ALL=C`."""
    content = escaped[0].encode("ascii", "surrogateescape")
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


MAX_FILE_BYTES = 4 << 20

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
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MB")
        return trim_lines(decode_text(content))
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
        slip = typo_hint(text.split("\n")[int(place[1]) - 1]) if place else ""
        raise InputError(f"Cannot read {path}: {error}. {slip}".rstrip()) from error


def typo_hint(lines: str) -> str:
    """Advice on the lines that a parser stopped at, if their fault is one that is hard to see."""
    return next((advice for sign, advice in _SLIPS if re.search(sign, lines, re.M)), "")


def normalize_key(word: str) -> str:
    """A key or a keyword, without the case and the spaces that it was typed with."""
    return word.strip().lower()
