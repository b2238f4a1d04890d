"""Secrets in a command's environment variables and `.env` files, masked by their exact values.

The values are only held in memory. They never go into a regex, because compiled patterns are
cached.
"""

import codecs
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from memory_pipeline.redaction import mask_spans
from memory_pipeline.redaction.secret_detection import Span, secret_spans
from memory_pipeline.redaction.secret_names import min_rank_for_name
from memory_pipeline.redaction.secret_values import SecretRank, is_trivial, rank_value

Variable = tuple[str, str]

Sink = Callable[[bytes], object]

_MAX_FILE_SIZE, _MAX_COMMAND = 1 << 20, 100_000
_ENV_FILE = r"\.env(?:\..+|rc)?"
_EXAMPLE_FILE = r".*\.(?:example|sample|template|dist|defaults?)(?:\..*)?"
_ASSIGNMENT = r"""(?mx) ^[ \t]*+(?:export[ \t]++)?([\w.-]++)[ \t]*+[=:][ \t]*+
    (?: "((?:\\.|[^"\\])*+)" | '([^']*+)' | (.*) )"""
_MIN_LENGTH, _MIN_WORD, _LONG, _MIN_LINE = 6, 8, 12, 16
# Default passwords of services, which are also common words in any output.
_DEFAULT_PASSWORDS = """
    postgres postgresql development production localhost rabbitmq minioadmin keycloak wordpress
    administrator database anonymous internal external insecure testing staging
"""


class KnownSecrets:
    """A finder of exact secret values, in any of their common escaped forms."""

    def __init__(self, values: Iterable[str]) -> None:
        self._spellings = {spelling for value in values for spelling in _spellings(value)}

    def __call__(self, text: str) -> Iterator[Span]:
        for value in self._spellings:
            start = text.find(value)
            while start >= 0:
                end = start + len(value)
                around = text[start - 1 : start] + text[end : end + 1]
                is_short_and_plain = len(value) < _LONG and (value.isalpha() or value.isdigit())
                if not (is_short_and_plain and any(map(str.isalnum, around))):
                    yield start, end
                start = text.find(value, end)

    def longest(self) -> int:
        return max(map(len, self._spellings), default=0)


def known_secrets(
    folders: Sequence[Path] | None = None, command: str = "", env: Mapping[str, str] = os.environ
) -> KnownSecrets:
    """Collect the secrets in an environment, in the folders' `.env` files and in a command line."""
    with suppress(FileNotFoundError):  # The current directory may have been deleted.
        folders = [Path.cwd()] if folders is None else folders
    folders = folders or []
    variables, examples = list(env.items()), set[Variable]()
    for file in {file for folder in folders for file in _env_files(folder)}:
        found = list(_variables_in(file))
        variables += found
        examples.update(found if re.fullmatch(_EXAMPLE_FILE, file.name) else ())
    # A password that is also the user's or the database's name would mask those everywhere.
    public = {value for name, value in variables if min_rank_for_name(name) == SecretRank.NEVER}
    public.update(value for _, value in examples)
    public.update(_DEFAULT_PASSWORDS.split(), *(folder.parts for folder in folders))
    values = {secret for variable in variables for secret in _secrets_of(*variable)}
    values.update(command[start:end] for start, end in secret_spans(command[:_MAX_COMMAND]))
    return KnownSecrets(value for value in values if _is_worth_masking(value, value in public))


@contextmanager
def masked_sink(sink: Sink, secrets: KnownSecrets) -> Iterator[Sink]:
    """Wrap a byte sink to mask secrets, even across writes. The tail is flushed on exit."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("surrogateescape"), ""

    def write(block: bytes, *, is_last: bool = False) -> None:
        nonlocal held
        held += decoder.decode(block, is_last)
        spans = sorted(secrets(held))
        cut = len(held) if is_last else max(len(held) - secrets.longest(), 0)
        for start, end in reversed(spans):
            cut = start if start < cut < end else cut
        ready = mask_spans(held[:cut], (span for span in spans if span[1] <= cut)).text
        held = held[cut:]
        sink(ready.encode(errors="surrogateescape"))

    yield write
    write(b"", is_last=True)


def _secrets_of(name: str, value: str) -> Iterator[str]:
    """Yield a variable's value if its name suggests a secret, and any secrets inside the value."""
    if os.path.isabs(value) and os.path.exists(value):
        return
    if _is_secret(min_rank_for_name(name), value):
        yield value
        parts = re.split(r"[\s:/,]", value)
        yield from (part for part in parts if rank_value(part) >= SecretRank.PASSWORD)
    if "\n" in value or "@" in value or "=" in value or '"' in value or "://" in value:
        for start, end in secret_spans(value):
            yield from (value[start:end], unquote(value[start:end]))


def _is_secret(min_rank: SecretRank, value: str) -> bool:
    """Return whether a variable's value is a secret, given the `SecretRank` its name requires."""
    # A variable's name is better evidence than a name in free text, so a long value counts too.
    if min_rank <= SecretRank.WORD or (min_rank <= SecretRank.PASSWORD and len(value) >= _LONG):
        return True
    needed = SecretRank.ODD if min_rank <= SecretRank.HASH and len(value) >= _LONG else min_rank
    return rank_value(value) >= needed


def _is_worth_masking(value: str, is_public: bool) -> bool:
    if is_public:
        return rank_value(value) >= SecretRank.UUID
    shortest = _MIN_LENGTH if rank_value(value) >= SecretRank.ODD else _MIN_WORD
    return len(value) >= shortest and not is_trivial(value)


def _spellings(value: str) -> set[str]:
    """Return a value, its JSON, Python, URL and shell escapes, and each of its long lines."""
    escaped = json.dumps(value)[1:-1], repr(value)[1:-1], shlex.quote(value).strip("'")
    lines = (line.strip() for line in value.splitlines() if not line.startswith("-----"))
    in_a_url = quote(value, safe="", errors="replace")
    return {value, *escaped, in_a_url, *(line for line in lines if len(line) >= _MIN_LINE)}


def _env_files(folder: Path) -> Iterator[Path]:
    """Yield the `.env` files of a folder and of its parents, up to the top of the checkout."""
    folders = [folder, *folder.parents]
    tops = (depth for depth, above in enumerate(folders) if os.path.exists(above / ".git"))
    for above in folders[: next(tops, 0) + 1]:
        with suppress(OSError, ValueError):
            yield from (above / name for name in os.listdir(above) if re.fullmatch(_ENV_FILE, name))


def _variables_in(file: Path) -> Iterator[Variable]:
    # A `.env` may be a virtual environment, or a password manager's pipe that waits for its user.
    with suppress(OSError):
        if not os.path.isfile(file):
            return
        with open(file, encoding="utf-8-sig", errors="replace") as opened:
            text = opened.read(_MAX_FILE_SIZE)
        for name, double, single, bare in re.findall(_ASSIGNMENT, text):
            unescaped = re.sub(r"\\(.)", lambda pair: "\n" if pair[1] == "n" else pair[1], double)
            values = double, unescaped, single, re.split(r"\s#", bare)[0].strip()
            yield from ((name, value) for value in {*values} if value)
