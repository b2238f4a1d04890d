"""Render a document with the `poml` package, and say in one line what is wrong with it."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.prompts.request import Request, from_poml
from memory_pipeline.prompts.resident import RESIDENT
from memory_pipeline.prompts.shield import Shield

_SECONDS = 120
_CAUSE = re.compile(r"^\[?\w*Error: (.+)", re.M)
_UNDEFINED = re.compile(r"([\w$]+) is not defined")


class Source(NamedTuple):
    """A file that a document may read, and what to call it in an error."""

    origin: str
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        return f"{self.origin}:{line}"


def render(name: str, files: Mapping[str, Source], variables: Mapping[str, Any]) -> Request:
    """Render the document `name` among `files`, which are named by their relative paths."""
    shield = Shield(dict(variables), [file.text for file in files.values()])
    with tempfile.TemporaryDirectory(prefix="poimen-prompt-") as scratch:
        folder, context = Path(scratch).resolve() / "files", Path(scratch, "variables.json")
        for path, file in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(file.content)
        context.write_text(json.dumps(shield.cover(dict(variables))))
        try:
            done = RESIDENT.render(folder / name, context, _SECONDS)
        except TimeoutError as error:
            raise InputError(f"{files[name].origin} took over {_SECONDS} s to render.") from error
    if not done.ok:
        said = shield.uncover(done.stderr.decode(errors="replace")).replace(f"{folder}/", "")
        raise InputError(_explained(said, name, files, variables))
    try:
        return from_poml(shield.uncover(json.loads(done.stdout)))
    except InputError as error:
        raise InputError(f"{files[name].origin}: {error}") from error
    except ValueError as error:
        raise InputError(f"{files[name].origin}: An expression printed something.") from error


def _explained(
    said: str, name: str, files: Mapping[str, Source], variables: Mapping[str, Any]
) -> str:
    """One line out of Node's stack trace."""
    path = re.search(r"sourcePath: '(.+)'", said)
    file = files.get(path[1] if path else name, files[name])
    place = file.origin
    if start := re.search(r"startIndex: (\d+)", said):
        before = file.text.encode("utf-16-le")[: 2 * int(start[1])]
        place = file.place(len(before.decode("utf-16-le", "ignore")))
    cause = found[1].rstrip(". ") if (found := _CAUSE.search(said)) else "POML failed"
    if missing := _UNDEFINED.search(cause):
        return f"{place}: {no_such_variable(missing[1], variables)}"
    return f"{place}: {cause[:300]}."


def no_such_variable(name: str, variables: Mapping[str, Any]) -> str:
    hint = suggestion(name, variables) if variables else ""
    return f"There is no variable {name!r}. {hint}".rstrip()
