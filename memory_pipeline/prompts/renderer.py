"""Render a POML document or a raw Jinja override, and report any failure in one line."""

import json
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from memory_pipeline.domain.errors import InputError, first_line, suggestion
from memory_pipeline.prompts.node_process import NODE_RENDERER
from memory_pipeline.prompts.request import ModelRequest, from_poml
from memory_pipeline.system.text import replace_surrogates

_FRAGILE_CHARACTERS = [
    *range(0x20),
    *range(0x7F, 0xA1),
    *range(0x2000, 0x200B),
    *(0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF),
]
_LOOSE_SPACE = re.compile(r"(?<![^ ]) | (?![^ ])")
_TIMEOUT_SECONDS = 120
_ERROR_LINE = re.compile(r"^\[?\w*Error: (.+)", re.M)
_UNDEFINED = re.compile(r"([\w$]+) is not defined")


class PromptFile(NamedTuple):
    """The content of a prompt's file. `origin` is its name in error messages."""

    origin: str
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


def render(
    name: str, files: Mapping[str, PromptFile], variables: Mapping[str, Any]
) -> ModelRequest:
    """Render the document `name` among `files`, which are named by their relative paths."""
    origin = files[name].origin
    escaper = WhitespaceEscaper(dict(variables), [file.text for file in files.values()])
    with tempfile.TemporaryDirectory(prefix="poimen-prompt-") as scratch:
        folder, context = Path(scratch).resolve() / "files", Path(scratch, "variables.json")
        for path, file in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(file.content)
        context.write_text(json.dumps(escaper.escape(dict(variables))))
        try:
            output = NODE_RENDERER.render(folder / name, context, _TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise InputError(f"{origin} took over {_TIMEOUT_SECONDS} s to render.") from error
    if not output.ok:
        stderr = escaper.unescape(output.stderr.decode(errors="replace")).replace(f"{folder}/", "")
        raise InputError(_describe_poml_error(stderr, name, files, variables))
    try:
        return from_poml(escaper.unescape(json.loads(output.stdout)))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
    except ValueError as error:
        raise InputError(f"{origin}: An expression printed something.") from error


def render_raw(template: PromptFile, variables: Mapping[str, Any]) -> str:
    """Render a raw override in Jinja's sandbox, where it cannot read files or run programs."""
    import jinja2.sandbox  # Slow to import, and only a raw override needs it.

    jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined, loader=jinja2.DictLoader({})
    )
    try:
        text = jinja.from_string(template.text).render(variables)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{template.origin}:{error.lineno}: {first_line(error)}.") from error
    except Exception as error:  # An expression can raise anything.
        problem = f"{first_line(error)}."
        if isinstance(error, jinja2.TemplateNotFound):
            problem = "A raw template cannot read other files."
        elif missing := re.fullmatch(r"'(\w+)' is undefined", str(error)):
            problem = no_such_variable(missing[1], variables)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
        place = f"{template.origin}:{lines[-1]}" if lines else template.origin
        raise InputError(f"{place}: {problem}") from error
    if not text.strip():
        raise InputError(f"{template.origin} renders as nothing.")
    return text


def no_such_variable(name: str, variables: Mapping[str, Any]) -> str:

    hint = suggestion(name, variables) if variables else ""
    return f"There is no variable {name!r}. {hint}".rstrip()


class WhitespaceEscaper:
    """Protects the whitespace in variables from POML, which would collapse it and ruin a diff.

    POML's `whiteSpace="pre"` is easily forgotten, and the ends of a message are trimmed even with
    it. So each fragile character is replaced by an unused private-use character, and restored after
    rendering.
    """

    def __init__(self, *values: Any) -> None:
        """Choose substitutes that are not in `values`, which hold all the text that POML sees."""
        used: set[str] = set()
        _map_strings(values, used.update)
        private = map(chr, chain(range(0xE000, 0xF900), range(0xF0000, 0x10FFFE)))
        free: Iterator[str] = (char for char in private if char not in used)
        self._space = next(free, "")
        self._escapes = dict(zip(_FRAGILE_CHARACTERS, free, strict=False))
        if len(self._escapes) < len(_FRAGILE_CHARACTERS):
            raise InputError("The variables use up Unicode's private characters.")
        self._unescapes = {ord(substitute): chr(code) for code, substitute in self._escapes.items()}
        self._unescapes[ord(self._space)] = " "

    def escape(self, value: Any) -> Any:
        """Escape all whitespace except single spaces between words, which POML preserves."""
        value = _map_strings(value, lambda text: replace_surrogates(text).translate(self._escapes))
        return _map_strings(value, lambda text: _LOOSE_SPACE.sub(self._space, text))

    def unescape(self, value: Any) -> Any:
        return _map_strings(value, lambda text: text.translate(self._unescapes))


def _map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """Return a copy of a JSON-like value with `change` applied to each string and key."""
    match value:
        case str():
            return change(value)
        case dict():
            return dict(_map_strings(list(value.items()), change))
        case list() | tuple():
            return [_map_strings(item, change) for item in value]
    return value


def _describe_poml_error(
    stderr: str, name: str, files: Mapping[str, PromptFile], variables: Mapping[str, Any]
) -> str:
    """Reduce Node's stack trace to one line with the file, the line number and the cause."""
    path = re.search(r"sourcePath: '(.+)'", stderr)
    file = files.get(path[1] if path else name, files[name])
    place = file.origin
    if start := re.search(r"startIndex: (\d+)", stderr):
        before = file.text.encode("utf-16-le")[: 2 * int(start[1])]
        line = before.decode("utf-16-le", "ignore").count("\n") + 1
        place = f"{file.origin}:{line}"
    cause = found[1].rstrip(". ") if (found := _ERROR_LINE.search(stderr)) else "POML failed"
    if missing := _UNDEFINED.search(cause):
        return f"{place}: {no_such_variable(missing[1], variables)}"
    return f"{place}: {cause[:300]}."
