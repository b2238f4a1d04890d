"""Check what a prompt tells a model of the tools against the tools themselves."""

from collections.abc import Iterator
from typing import Any

import msgspec

from memory_pipeline.agents.tools.definitions import REPORT, TOOLS
from memory_pipeline.domain.errors import suggestion
from memory_pipeline.prompts.request import Request, Tool, argument_fault


def mismatches(request: Request) -> Iterator[str]:
    """Where a prompt would lead a model to call a tool in a way that cannot work."""
    offered = {tool.name: tool for tool in request.tools}
    if REPORT not in offered:
        yield f"There is no tool {REPORT!r}, so the agent could not report its decision."
    for tool in request.tools:
        yield from _differences(tool)
    for block in (block for message in request.messages for block in message["content"]):
        if block["type"] != "tool_use":
            continue
        if block["name"] not in offered:
            yield f"The request {block['id']!r} calls {block['name']!r}, which is not defined."
        elif fault := argument_fault(offered[block["name"]], block["input"]):
            yield f"The request {block['id']!r} does not fit its tool: {fault}."


def implemented_schema(name: str) -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components([TOOLS[name]])
    return dict(schemas[TOOLS[name].__name__])


def _differences(tool: Tool) -> Iterator[str]:
    """A definition may ask for more care than its tool does, but not for less."""
    if tool.name not in TOOLS:
        yield f"Poimen has no tool {tool.name!r}. {suggestion(tool.name, TOOLS)}"
        return
    real, told = implemented_schema(tool.name), tool.input_schema
    for name, schema in told.get("properties", {}).items():
        if not (own := real["properties"].get(name)):
            yield f"{tool.name} takes no {name!r}. {suggestion(name, real['properties'])}"
            continue
        kind = own.get("type", "string")
        if not isinstance(schema, dict) or schema.get("type", kind) != kind:
            yield f"The {name!r} of {tool.name} must have the type {kind}."
    for name in real["required"]:
        if name not in told.get("required", ()):
            yield f"{tool.name} needs {name!r}, which its definition does not require."
