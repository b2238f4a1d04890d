"""Edit another program's JSON or TOML settings file, preserving everything else in it."""

import codecs
import os
import tomllib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.integrations import json_edits, toml_edits
from memory_pipeline.integrations.json_fields import JsonFields
from memory_pipeline.system.files import private_opener

_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class SettingsFile:
    """A TOML or JSON file, which need not exist. Changes to `data` keep its comments and layout."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_toml = path.suffix == ".toml"
        if path.is_char_device() or path.is_block_device() or path.is_fifo():
            raise self.refusal("it is not a regular file")
        try:
            self._content = content = self._read()
            # TOML is UTF-8 by definition. In JSON, an invalid byte is preserved as it is.
            self._encoding = "utf-8" if self._is_toml else _UTF_16.get(content[:2], "utf-8")
            text = content.decode(self._encoding, "strict" if self._is_toml else "surrogateescape")
            self._bom = "\ufeff" if text.startswith("\ufeff") else ""
            self._text = text.removeprefix(self._bom)
            self.data, self._original = self._parsed(self._text), self._parsed(self._text)
        except UnicodeDecodeError as error:
            raise self.refusal("it is not saved as UTF-8") from error
        except (OSError, ValueError, RecursionError) as error:
            raise self.refusal(str(getattr(error, "strerror", None) or error)) from error
        if not isinstance(self.data, MutableMapping):
            raise self.refusal("it is not an object")

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"Cannot edit {self.path}: {reason}.\nNothing was changed. Mend it, and try again."
        )

    def section(self, parent: MutableMapping[str, Any], key: str, empty: Any) -> Any:
        """Return the table or list at `parent[key]`, first setting it to `empty` if missing."""
        if key not in parent:
            parent[key] = empty
        if not isinstance(parent[key], type(empty)):
            raise self.refusal(f"`{key}` is not {'a list' if empty == [] else 'a table'}")
        return parent[key]

    def is_plain_json(self) -> bool:
        return json_edits.to_strict_json(self._text) == self._text

    def is_stale(self) -> bool:
        """Return whether another program has changed the file since it was read."""
        return self._read() != self._content

    def changed_text(self) -> str | None:
        """Return the file's edited text, or `None` if nothing changed."""
        return text if (text := self.text()) != self._bom + self._text else None

    def text(self) -> str:
        """Return the file's text with the edits to `data` applied, in its original layout."""
        if self.data == self._original:
            return self._bom + self._text
        edited = toml_edits.edit_toml if self._is_toml else json_edits.edit_json
        try:
            text = edited(self._text, self.data, "\r\n" if "\r\n" in self._text else "\n")
            if _without_empty_sections(self._parsed(text)) != _without_empty_sections(self.data):
                raise ValueError("it would not hold the right values")
            text.encode(self._encoding, "strict" if self._is_toml else "surrogateescape")
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"it could not be written back as it is ({error})") from error
        return self._bom + text

    @contextmanager
    def staged(self, text: str) -> Iterator[Callable[[], object]]:
        """Write `text` to a temporary file, and yield a function that replaces the real one.

        The file's mode and any symlink to it are kept. An emptied file is deleted. A new file is
        private, since settings may come to hold tokens.
        """
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(draft, "xb", opener=private_opener) as file:
                file.write(text.encode(self._encoding, "surrogateescape"))
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            is_emptied = text.strip() in ("", "{}") and not self.path.is_symlink()
            yield target.unlink if is_emptied else partial(draft.replace, target)
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from error
        finally:
            if os.path.exists(draft):
                draft.unlink()

    def _read(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _parsed(self, text: str) -> Any:
        return tomllib.loads(text) if self._is_toml else json_edits.parse(text)


def _without_empty_sections(value: Any) -> Any:
    """Drop empty tables and lists, which an edit may leave in a file for their comments."""
    if not isinstance(value, dict):
        return value
    entries = {key: _without_empty_sections(entry) for key, entry in value.items()}
    return {key: entry for key, entry in entries.items() if entry not in ({}, [])}


def read_agent_settings(path: Path) -> JsonFields:
    """Return the contents of an agent's settings file, or an empty object if it is unreadable."""
    try:
        return JsonFields(SettingsFile(path).data)
    except InputError:
        return JsonFields(None)
