"""All that a program can rely on, one promise a line. `python -m` this to print them."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

import memory_pipeline
from memory_pipeline.cli import mem_commands, poimen
from memory_pipeline.config.settings import Settings
from memory_pipeline.domain import rules
from memory_pipeline.integrations.mcp.tools import tool_list
from memory_pipeline.memory import hits, results
from memory_pipeline.memory.lessons import results as lessons
from memory_pipeline.server.app import ROUTES, create_app
from memory_pipeline.server.host import Host
from memory_pipeline.signatures import Signature
from memory_pipeline.skills.record import Skill
from memory_pipeline.workflow import facade, ports, status
from memory_pipeline.workflow.definition import Definition

RESULTS = [Signature, rules.Rule, ports.Subject, ports.Evidence]
MODULES_OF_RESULTS = [hits, results, lessons, status]


def promises() -> list[str]:
    lines = [
        *commands("mem", mem_commands.group),
        *commands("poimen", poimen.group),
        *python(),
        *routes(),
        *tools(),
        *fields("setting", msgspec.inspect.type_info(Settings)),
        *fields("workflow.yaml", msgspec.inspect.type_info(Definition)),
        *fields("skill", msgspec.inspect.type_info(Skill)),
    ]
    return sorted(set(lines))


def commands(path, command) -> Iterator[str]:
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    shapes = ("VALUE" + "..." * (one.nargs < 0) + "?" * (not one.required) for one in arguments)
    yield " ".join(["command", path, *shapes])
    for option in (one for one in command.params if isinstance(one, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            for value in getattr(option.type, "choices", ["" if option.is_flag else "VALUE"]):
                yield f"command {path} {flag} {value}".rstrip()
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(f"{path} {name}", command.get_command(context, name))


def python() -> Iterator[str]:
    for name in memory_pipeline.__all__:
        yield from member(name, getattr(memory_pipeline, name))
    defined = (
        kind
        for module in MODULES_OF_RESULTS
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__ == module.__name__ and not name.startswith("_")
    )
    for kind in (*RESULTS, *defined):
        yield from (f"result {kind.__name__}.{name}" for name in inspect.get_annotations(kind))
    yield from member("Workflow.builder()", facade.Builder)


def member(name, value) -> Iterator[str]:
    yield f"python {name}"
    value = getattr(value, "__func__", value)
    if inspect.isfunction(value):
        for place, one in enumerate(inspect.signature(value).parameters.values()):
            where = "" if one.kind == one.KEYWORD_ONLY else f" at {place}"
            default = "" if one.default is one.empty else f" = {one.default!r}"
            if one.name not in ("self", "cls"):
                yield re.sub(r" at 0x\w+", "", f"python {name}({one.name}{where}{default})")
    elif inspect.isclass(value):
        bases = (one for one in value.__mro__[1:] if issubclass(one, Exception))
        yield from (f"python {name} is a {base.__name__}" for base in bases)
        for part in {*vars(value), *inspect.get_annotations(value)}:
            if not part.startswith("_") or (name, part) == ("Memory", "__init__"):
                yield from member(f"{name}.{part}", vars(value).get(part))


def routes() -> Iterator[str]:
    app = create_app(Host(Path("nowhere"), Settings()))
    yield from (f"route {path}" for path in app.openapi()["paths"])
    yield from (f"route {one.path}" for one in app.routes if hasattr(one, "path"))
    for route in ROUTES:
        name = f"route {route.request.method} {route.request.route}"
        yield f"{name} needs {route.scope}"
        yield from fields(f"{name} takes", msgspec.inspect.type_info(route.request))
        yield from fields(f"{name} gives", msgspec.inspect.type_info(route.answer))


def tools() -> Iterator[str]:
    for tool in tool_list():
        required = tool["inputSchema"].get("required", ())
        for name in tool["inputSchema"]["properties"]:
            yield f"mcp {tool['name']} {name}{' (required)' * (name in required)}"


def fields(owner, info, path="", within=()) -> Iterator[str]:
    for one in getattr(info, "fields", ()) if getattr(info, "cls", None) not in within else ():
        is_required = one.required and not owner.endswith("gives")
        yield f"{owner} {path}{one.encode_name}{' (required)' * is_required}"
        yield from fields(owner, one.type, f"{path}{one.encode_name}.", (*within, info.cls))
    inner = (getattr(info, name, None) for name in ("item_type", "value_type", "type"))
    for one in (*getattr(info, "types", ()), *filter(None, inner)):
        yield from fields(owner, one, path, within)


if __name__ == "__main__":
    print("\n".join(promises()))
