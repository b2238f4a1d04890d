"""`Prompt`, which builds a POML document from Python."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from msgspec import to_builtins

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.prompts.renderer import PromptFile, render
from memory_pipeline.prompts.request import (
    ERROR_PREFIX,
    TOOL_NAME,
    ToolDefinition,
    argument_error,
    require_object_schema,
)
from memory_pipeline.system.text import replace_surrogates

_WORD = r"""[^\s<>&{}#"\\\x00-\x1f\x7f-\x9f\ufeff]+"""
_PLAIN = re.compile(rf"{_WORD}( {_WORD})*")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class Prompt:
    """A prompt that is built by appending messages. Text is never evaluated as a template."""

    def __init__(self) -> None:
        self._tools: dict[str, ToolDefinition] = {}
        self._elements: list[str] = []
        self._requests: dict[str, str] = {}
        self._waiting: list[str] = []
        self._is_answering = False

    def system(self, text: str) -> Self:
        return self._add_message("system-msg", _paragraph(text))

    def role(self, text: str) -> Self:
        """Add a description of who the model is to the system prompt, under a heading."""
        return self._add_message("system-msg", f"<role>{_paragraph(text)}</role>")

    def task(self, text: str) -> Self:
        """Add a user message that says what the model is to do, under a heading."""
        return self._add_message("human-msg", f"<task>{_paragraph(text)}</task>")

    def user(self, text: str) -> Self:
        return self._add_message("human-msg", _paragraph(text))

    def assistant(self, text: str) -> Self:
        return self._add_message("ai-msg", _paragraph(text))

    def tool_definition(self, name: str, description: str, schema: Mapping[str, Any]) -> Self:
        """Offer the model a tool whose arguments are an object that fits a JSON Schema."""
        if _require_name(name, "tool") in self._tools:
            raise InputError(f"The tool {name!r} is defined already.")
        own = require_object_schema(name, _as_json(schema, f"The schema of {name!r}"))
        self._tools[name] = ToolDefinition(name, _require_text(description), own)
        return self

    def tool_request(
        self, name: str, arguments: Mapping[str, Any], *, id: str | None = None
    ) -> str:
        """Add a tool call by the model, and return the id to pass to `tool_response`."""
        if _require_name(name, "tool") not in self._tools:
            hint = suggestion(name, self._tools) if self._tools else "Define it first."
            raise InputError(f"There is no tool {name!r}. {hint}")
        own = _as_json(arguments, f"The arguments of {name!r}")
        if fault := argument_error(self._tools[name], own):
            raise InputError(f"The arguments do not fit the tool {name!r}: {fault}.")
        if self._is_answering:
            self._require_responses()
        unused = (f"call_{number}" for number in range(1, len(self._requests) + 2))
        id = next(free for free in unused if free not in self._requests) if id is None else id
        if _require_name(id, "request") in self._requests:
            raise InputError(f"There is a tool request {id!r} already.")
        parameters = f"{{{{ JSON.parse({_js_string(json.dumps(own))}) }}}}"
        self._elements.append(f'<tool-request id="{id}" name="{name}" parameters="{parameters}"/>')
        self._requests[id], self._is_answering = name, False
        self._waiting.append(id)
        return id

    def tool_response(self, id: str, result: object, *, is_error: bool = False) -> Self:
        """Add the result of a tool request. A result that is not text is written as JSON."""
        if id not in self._waiting:
            state = "has its response" if isinstance(id, str) and id in self._requests else None
            raise InputError(f"The tool request {id!r} {state or 'was never made'}.")
        text = _result_text(result, is_error)
        self._elements.append(
            f'<tool-response id="{id}" name="{self._requests[id]}" syntax="text">'
            f"{_inline(text)}</tool-response>"
        )
        self._waiting.remove(id)
        self._is_answering = True
        return self

    def tool_call(
        self, name: str, arguments: Mapping[str, Any], result: object, *, is_error: bool = False
    ) -> Self:
        """Add a tool request together with its response."""
        text = _result_text(result, is_error)
        return self.tool_response(self.tool_request(name, arguments), text)

    def dump(self) -> str:
        """Return the prompt as a POML document."""
        self._require_responses()
        elements = [*map(_definition_element, self._tools.values()), *self._elements]
        lines = [line for element in elements for line in element.split("\n")]
        return "\n".join(["<poml>", *(f"  {line}" for line in lines), "</poml>\n"])

    def render(self) -> dict[str, Any]:
        """Return the `system`, `messages` and `tools` of a request to Anthropic's Messages API."""
        files = {"prompt.poml": PromptFile("The prompt", self.dump().encode())}
        request: dict[str, Any] = to_builtins(render("prompt.poml", files, {}))
        return request

    def _add_message(self, speaker: str, content: str) -> Self:
        self._require_responses()
        self._elements.append(f"<{speaker}>{content}</{speaker}>")
        return self

    def _require_responses(self) -> None:
        if self._waiting:
            raise InputError(f"The tool request {self._waiting[0]!r} has no response yet.")


def _require_name(name: object, kind: str) -> str:
    if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a {kind}. Use up to 64 letters, digits, _ and -.")
    return name


def _require_text(text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"Give some text, not {text!r:.50}.")
    return replace_surrogates(text)


def _as_json(value: object, subject: str) -> Any:
    """Return a JSON-compatible deep copy, so that the caller cannot change a validated value."""
    try:
        plain = dict(value) if isinstance(value, Mapping) else value
        text = json.dumps(plain, ensure_ascii=False, allow_nan=False)
        return json.loads(replace_surrogates(text))
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} cannot be written as JSON: {error}.") from error


def _result_text(result: object, is_error: bool) -> str:
    if not isinstance(result, str):
        result = json.dumps(_as_json(result, "The result"), ensure_ascii=False)
    text = replace_surrogates(result) if result.strip() else "(no output)"
    return f"{ERROR_PREFIX} {text}" if is_error and not text.startswith(ERROR_PREFIX) else text


def _paragraph(text: object) -> str:
    inline = _inline(_require_text(text))
    return f"<p>{inline}</p>" if inline == text else f'<p whiteSpace="pre">{inline}</p>'


def _inline(text: str) -> str:
    """Return POML source for a literal text, as a JavaScript string if it needs escaping."""
    # POML's own escapes cannot express every text.
    return text if _PLAIN.fullmatch(text) else f"{{{{ {_js_string(text)} }}}}"


def _js_string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return f"""'{_escape_special(escaped, '"')}'"""


def _escape_special(text: str, more: str = "") -> str:
    """Replace the characters that POML interprets with Unicode escapes, valid in JS and JSON."""
    special = rf"[<>&{{}}#{more}\x00-\x1f\x7f-\x9f\ufeff]|[^\S ]|(?<= ) "
    return re.sub(special, lambda found: f"\\u{ord(found[0]):04x}", text)


def _definition_element(tool: ToolDefinition) -> str:
    schema = json.dumps(tool.input_schema, indent=2, ensure_ascii=False)
    return (
        f'<tool-definition name="{tool.name}" description="{_inline(tool.description)}" '
        f'parser="json">\n{_JSON_STRING.sub(lambda found: _escape_special(found[0]), schema)}\n'
        "</tool-definition>"
    )
