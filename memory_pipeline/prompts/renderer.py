"""Render a document with the `poml` package, and say in one line what is wrong with it."""

import json
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from memory_pipeline.domain.errors import InputError, first_line, suggestion
from memory_pipeline.prompts.node_process import NODE_RENDERER
from memory_pipeline.prompts.request import ModelRequest, from_poml
from memory_pipeline.system.text import replace_surrogates

_BLANKS = [
    *range(0x20),
    *range(0x7F, 0xA1),
    *range(0x2000, 0x200B),
    *(0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF),
]
_LOOSE_SPACE = re.compile(r"(?<![^ ]) | (?![^ ])")


class WhitespaceEscaper:
    def __init__(self, *everything: Any) -> None:
        """`everything` has all the text that will pass through POML, the document's own too."""
        used: set[str] = set()
        _mapped(everything, used.update)
        private = map(chr, chain(range(0xE000, 0xF900), range(0xF0000, 0x10FFFE)))
        free: Iterator[str] = (one for one in private if one not in used)
        self._space = next(free, "")
        self._forth = dict(zip(_BLANKS, free, strict=False))
        if len(self._forth) < len(_BLANKS):
            raise InputError("The variables use up Unicode's private characters.")
        self._back = {ord(stand_in): chr(code) for code, stand_in in self._forth.items()}
        self._back[ord(self._space)] = " "

    def cover(self, value: Any) -> Any:
        return _mapped(value, self._cover)

    def uncover(self, value: Any) -> Any:
        return _mapped(value, lambda text: text.translate(self._back))

    def _cover(self, text: str) -> str:
        """A single space between words is safe, and is left for expressions to compare."""
        return _LOOSE_SPACE.sub(self._space, replace_surrogates(text).translate(self._forth))


def _mapped(value: Any, change: Callable[[str], Any]) -> Any:
    match value:
        case str():
            return change(value)
        case dict():
            return {_mapped(key, change): _mapped(one, change) for key, one in value.items()}
        case list() | tuple():
            return [_mapped(one, change) for one in value]
    return value


_SECONDS = 120
_CAUSE = re.compile(r"^\[?\w*Error: (.+)", re.M)
_UNDEFINED = re.compile(r"([\w$]+) is not defined")


class PromptFile(NamedTuple):
    """A file that a document may read, and what to call it in an error."""

    origin: str
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        return f"{self.origin}:{line}"


def render(
    name: str, files: Mapping[str, PromptFile], variables: Mapping[str, Any]
) -> ModelRequest:
    """Render the document `name` among `files`, which are named by their relative paths."""
    shield = WhitespaceEscaper(dict(variables), [file.text for file in files.values()])
    with tempfile.TemporaryDirectory(prefix="poimen-prompt-") as scratch:
        folder, context = Path(scratch).resolve() / "files", Path(scratch, "variables.json")
        for path, file in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(file.content)
        context.write_text(json.dumps(shield.cover(dict(variables))))
        try:
            done = NODE_RENDERER.render(folder / name, context, _SECONDS)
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
    said: str, name: str, files: Mapping[str, PromptFile], variables: Mapping[str, Any]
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


def render_raw(template: PromptFile, variables: Mapping[str, Any]) -> str:
    jinja = ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined, loader=jinja2.DictLoader({})
    )
    try:
        text = jinja.from_string(template.text).render(variables)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{template.origin}:{error.lineno}: {first_line(error)}.") from error
    except Exception as error:  # An expression can raise anything.
        raise InputError(f"{_place(template, error)}: {_cause(error, variables)}") from error
    if not text.strip():
        raise InputError(f"{template.origin} renders as nothing.")
    return text


def _place(template: PromptFile, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
    return f"{template.origin}:{lines[-1]}" if lines else template.origin


def _cause(error: Exception, variables: Mapping[str, Any]) -> str:
    if isinstance(error, jinja2.TemplateNotFound):
        return "A raw template cannot read other files."
    if missing := re.fullmatch(r"'(\w+)' is undefined", str(error)):
        return no_such_variable(missing[1], variables)
    return f"{first_line(error)}."
