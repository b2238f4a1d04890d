"""Edit another program's settings, keeping all that is not ours as it was."""

import json
import os
import re
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from memory_pipeline.errors import InputError


class SettingsFile:
    """A JSON or TOML file, which need not exist. `data` may be changed in place."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_toml = path.suffix == ".toml"
        try:
            self._text = path.read_bytes().decode() if path.exists() else ""
            self.data, self._original = self._parsed(), self._parsed()
        except (OSError, ValueError, TOMLKitError) as error:
            raise self.refusal(str(getattr(error, "strerror", None) or error)) from error
        if not isinstance(self.data, MutableMapping):
            raise self.refusal("it is not an object")

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"Cannot edit {self.path}: {reason}.\nNothing was changed. Mend it, and try again."
        )

    def section(self, parent: MutableMapping[str, Any], key: str, empty: Any) -> Any:
        """A table or a list of the file, made if it is not there."""
        if key not in parent:
            parent[key] = tomlkit.table(is_super_table=True) if self._is_toml else empty
        if not isinstance(parent[key], type(empty)):
            raise self.refusal(f"`{key}` is not {'a list' if empty == [] else 'a table'}")
        return parent[key]

    def is_changed(self) -> bool:
        return bool(self.data != self._original)

    def text(self) -> str:
        """The file with the changes, in the layout that it had."""
        if isinstance(self.data, tomlkit.TOMLDocument):
            body = self.data.as_string().replace("\r\n", "\n").rstrip("\n")
        else:
            indent = re.search(r'\n([ \t]+)"', self._text)
            body = json.dumps(self.data, indent=indent[1] if indent else 2, ensure_ascii=False)
        mark = "\ufeff" if self._text.startswith("\ufeff") else ""
        return f"{mark}{body}\n".replace("\n", "\r\n" if "\r\n" in self._text else "\n")

    def save(self) -> None:
        """Replace the file at once, keeping its mode and any link to it. An emptied one goes."""
        target, text = self.path.resolve(), self.text()
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        try:
            if text.strip() in ("", "{}") and not self.path.is_symlink():
                target.unlink()
                return
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
            with open(draft, "wb") as file:
                file.write(text.encode(errors="backslashreplace"))
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from error
        finally:
            if os.path.exists(draft):
                draft.unlink()

    def _parsed(self) -> Any:
        text = self._text.removeprefix("\ufeff")
        return tomlkit.parse(text) if self._is_toml else json.loads(text.strip() or "{}")
