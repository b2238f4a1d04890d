"""A request in the shape of Anthropic's Messages API, and its conversion from POML's output."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Literal, TypedDict

from msgspec import Struct

from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.bounded_regex import BoundedPattern

Block = dict[str, Any]
"""A content block of the Messages API. A model's blocks must be sent back unchanged."""

_PATTERN_SECONDS = 1.0

TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
ERROR_PREFIX = "Error:"
"""The prefix that marks a tool's response as a failure."""


class ModelMessage(TypedDict):
    role: Literal["user", "assistant"]
    content: list[Block]


class ToolDefinition(Struct, frozen=True):
    name: str
    description: str
    input_schema: dict[str, Any]


class ModelRequest(Struct, frozen=True, omit_defaults=True):
    system: str
    messages: list[ModelMessage]
    tools: list[ToolDefinition]
    max_tokens: int | None = None
    output_config: dict[str, Any] | None = None


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def result_block(id: str, text: str, *, is_error: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": id, "content": text}
    return (block | {"is_error": True}) if is_error else block


def merge_turns(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """Join consecutive messages of the same role, and drop empty messages."""
    turns: list[ModelMessage] = []
    for message in messages:
        if turns and turns[-1]["role"] == message["role"]:
            turns[-1]["content"].extend(message["content"])
        elif message["content"]:
            turns.append({"role": message["role"], "content": list(message["content"])})
    return turns


def from_poml(rendered: Mapping[str, Any]) -> ModelRequest:
    """Convert POML's output to a request. Raises `InputError` if the API would reject it."""
    system: list[str] = []
    turns_in_order: list[ModelMessage] = []
    for message in rendered["messages"]:
        blocks = list(_blocks(message["content"]))
        if message["speaker"] != "system":
            role: Any = "assistant" if message["speaker"] == "ai" else "user"
            turns_in_order.append({"role": role, "content": blocks})
        elif all(block["type"] == "text" for block in blocks):
            system += [block["text"] for block in blocks]
        else:
            raise InputError("A system message can hold only text.")
    messages = merge_turns(turns_in_order)
    _require_tool_results(messages)
    schema = rendered.get("schema")
    return ModelRequest(
        "\n\n".join(system),
        messages,
        _tools(rendered.get("tools") or []),
        _max_tokens(rendered.get("runtime") or {}),
        {"format": {"type": "json_schema", "schema": schema}} if schema else None,
    )


def as_text(request: ModelRequest) -> str:
    """Flatten a request to one text, for a person or for a program that takes a single prompt."""
    is_dialogue = len(request.messages) > 1
    pieces = [request.system]
    for message in request.messages:
        pieces.append(f"[{message['role']}]" if is_dialogue else "")
        pieces += map(_block_as_text, message["content"])
    return "\n\n".join(filter(None, pieces)) + "\n"


def _block_as_text(block: Block) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use":
            return f"{block['name']}({json.dumps(block['input'], ensure_ascii=False)})"
        case "tool_result":
            return str(block["content"])
    return f"({block['type']})"


def _blocks(content: str | list[Any]) -> Iterator[Block]:
    for part in [content] if isinstance(content, str) else content:
        match part:
            case str():
                yield from [text_block(part)] if part.strip() else []
            case {"type": "application/vnd.poml.toolrequest"}:
                call = {"id": part.get("id"), "name": part.get("name")}
                yield {"type": "tool_use", **call, "input": part.get("content") or {}}
            case {"type": "application/vnd.poml.toolresponse", "content": str(text)}:
                yield result_block(part.get("id"), text, is_error=text.startswith(ERROR_PREFIX))
            case {"type": str(kind), "base64": data} if kind.startswith("image/"):
                source = {"type": "base64", "media_type": kind, "data": data}
                yield {"type": "image", "source": source}
            case _:
                raise InputError(f"A request cannot carry this {part.get('type')} part.")


def _require_tool_results(messages: list[ModelMessage]) -> None:
    """Raise `InputError` unless each tool call is directly followed by its one result."""

    def ids(message: ModelMessage, kind: str, field: str) -> list[str]:
        return [block[field] for block in message["content"] if block["type"] == kind]

    seen: set[str] = set()
    nothing: ModelMessage = {"role": "user", "content": []}
    for asking, answering in pairwise([nothing, *messages, nothing]):
        asked = ids(asking, "tool_use", "id")
        answered = ids(answering, "tool_result", "tool_use_id")
        for id in asked:
            if id in seen or not isinstance(id, str) or not TOOL_NAME.fullmatch(id):
                raise InputError(f"Each tool request needs an id of its own, and {id!r} is not.")
            if answered.count(id) != 1:
                raise InputError(f"The tool request {id!r} needs one response, right after it.")
            seen.add(id)
        if orphans := [id for id in answered if id not in asked]:
            raise InputError(f"The tool response {orphans[0]!r} has no request right before it.")
        if any(block["type"] != "tool_result" for block in answering["content"][: len(asked)]):
            raise InputError(f"Text stands between the tool request {asked[0]!r} and its response.")


def _tools(definitions: list[Mapping[str, Any]]) -> list[ToolDefinition]:
    tools: dict[str, ToolDefinition] = {}
    for definition in definitions:
        name, schema = definition["name"], definition.get("parameters")
        if name in tools or not TOOL_NAME.fullmatch(name):
            raise InputError(f"Each tool needs a plain name of its own, and {name!r} is not.")
        schema = require_object_schema(name, schema)
        tools[name] = ToolDefinition(name, definition.get("description") or "", schema)
    return list(tools.values())


def require_object_schema(tool: str, schema: object) -> dict[str, Any]:
    """Return a tool's schema, or raise `InputError` unless it is a valid object schema."""
    from jsonschema import Draft202012Validator, SchemaError  # Slow to import.

    if not isinstance(schema, dict) or schema.get("type") != "object":
        raise InputError(f'The tool {tool!r} needs a JSON Schema with "type": "object".')
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InputError(f"The schema of {tool!r} is not valid: {error.message}.") from error
    return schema


def argument_error(tool: ToolDefinition, arguments: object) -> str | None:
    """Return how the arguments violate the tool's schema, or `None` if they fit."""
    # These are slow to import.
    from jsonschema import Draft202012Validator, ValidationError, validators
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    def match_pattern(
        _: object, pattern: str, value: object, __: object
    ) -> Iterator[ValidationError]:
        if isinstance(value, str) and not BoundedPattern(pattern, _PATTERN_SECONDS).search(value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    bounded = validators.extend(Draft202012Validator, {"pattern": match_pattern})  # type: ignore[no-untyped-call]
    # An empty registry keeps the validator from fetching remote `$ref`s.
    validator = bounded(tool.input_schema, registry=Registry())
    try:
        error = best_match(validator.iter_errors(arguments))
    except Unresolvable as missing:
        return f"the schema refers to {missing.ref}, which it does not hold"
    if not error:
        return None
    place = ".".join(map(str, error.absolute_path))
    message = error.message if len(error.message) < 300 else f"...{error.message[-200:]}"
    return f"{place}: {message}" if place else message


def _max_tokens(runtime: Mapping[str, Any]) -> int | None:
    if others := sorted(runtime.keys() - {"maxTokens"}):
        raise InputError(
            f"<runtime> can set only max-tokens, not {others[0]}. The model is chosen outside "
            "the prompt."
        )
    limit = runtime.get("maxTokens")
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InputError(f"max-tokens is a whole number above 0, not {limit!r}.")
    return limit
