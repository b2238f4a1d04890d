"""Every command, flag, setting, route, MCP tool and Python name in a release's manual exists."""

import inspect
import re
from functools import cache

import click
import pytest
from starlette.testclient import TestClient

import memory_pipeline
from memory_pipeline.config.settings import Settings
from memory_pipeline.integrations.mcp.tools import tool_list
from memory_pipeline.server.app import create_app
from memory_pipeline.server.host import Host
from tests.compatibility.manual import shown_names
from tests.compatibility.release import PROGRAMS, RELEASES, store_manual
from tests.support import ROOT

SHOWN = {line for file in RELEASES.glob("*/names.txt") for line in file.read_text().splitlines()}

NEVER_EXISTED = {
    "command": ["mem frob", "poimen skills frob", "mem query --undo", "mem add frob --frob"],
    "flag": ["--frob"],
    "setting": ["frob"],
    "route": ["GET /memory/frob", "GET /memory/query"],
    "tool": ["frob", "search frob"],
    "python": ["Frob", "Memory.frob", "Memory.add(text, *, frob)", "Memory.teach(fix, output)"],
}


@pytest.fixture(scope="module")
def shown_today(tmp_path_factory):
    """The names that would be stored if this checkout were released."""
    store_manual(ROOT, target := tmp_path_factory.mktemp("manual") / "next")
    return set((target / "names.txt").read_text().splitlines())


@pytest.mark.parametrize("kind", NEVER_EXISTED)
def test_every_name_that_was_or_is_shown_exists(kind, home, shown_today):
    exists = {
        "command": has_command,
        "flag": lambda flag: any(flag in all_flags(group) for group in PROGRAMS.values()),
        "setting": lambda key: key in Settings.__struct_fields__,
        "route": lambda route: has_route(home, route),
        "tool": has_tool,
        "python": has_python_name,
    }[kind]
    shown = SHOWN | shown_today
    names = sorted(line.partition(" ")[2] for line in shown if line.startswith(f"{kind} "))
    assert names
    assert [name for name in names if not exists(name)] == []
    assert [name for name in NEVER_EXISTED[kind] if exists(name)] == []


def test_names_are_taken_from_scripts_prose_and_tables():
    page = """
```sh
echo x | mem query "a; b" --mode lexical -- --not-ours   # --nor-this
docker run --rm poimen serve --detach
```
```python
from memory_pipeline import Memory
```
`--json` also suits `POST /mcp?project=NAME`. `InputError` is a `ValueError`.

| Commands | Page |
|---|---|
| `poimen runs`, `log` | `ignored` |

| Method | Result |
|---|---|
| `add(text, *, tags)` | `id` |

## Settings

| Key | Default |
|---|---|
| `model` | `none` |
"""
    assert shown_names("cli.md", page) == {
        *("command mem query", "command mem query --mode", "flag --json", "route POST /mcp"),
        *("command poimen runs", "command poimen log", "setting model"),
        *("python Memory", "python InputError", "python Memory.add(text, *, tags)"),
    }


def test_names_are_taken_from_the_generated_reference():
    pages = {path.stem: path.read_text() for path in (ROOT / "docs/reference").glob("*.md")}
    names = set().union(*(shown_names(f"reference/{name}", pages[name]) for name in pages))
    assert names >= {
        *("command mem query --floor", "setting chunk_size", "tool search query limit"),
        *("python InputError", "python Memory.forget(id, *, undo)"),
        *("python Workflow.builder().phase(id)", "python Embedder.name"),
    }


def has_command(line):
    """Follow a line's words through the command groups. Those after a command are arguments."""
    program, *words = line.split()
    command = PROGRAMS[program]
    for word in words:
        if word.startswith("--"):
            return word in own_flags(command)
        if isinstance(command, click.Group):
            context = click.Context(command)
            if word not in command.list_commands(context):
                return False
            command = command.get_command(context, word)
    return True


def own_flags(command):
    options = command.get_params(click.Context(command))
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


@cache
def all_flags(command):
    context = click.Context(command)
    names = command.list_commands(context) if isinstance(command, click.Group) else ()
    subcommands = (command.get_command(context, name) for name in names)
    return own_flags(command).union(*map(all_flags, subcommands))


def has_route(home, route):
    """Request a route without a token: one that exists is refused in some other way, or answers."""
    return http_client(home).request(*route.split()).status_code not in (404, 405)


@cache
def http_client(home):
    return TestClient(create_app(Host(home, Settings())), base_url="http://localhost")


def has_tool(line):
    name, *arguments = line.split()
    properties = {tool["name"]: tool["inputSchema"]["properties"] for tool in tool_list()}
    return name in properties and set(arguments) <= set(properties[name])


def has_python_name(line):
    """Check a name such as `Workflow.builder().step(id, goal, *, after)`, with its parameters."""
    path, parameters = re.fullmatch(r"(.*?)(?:\(([^()]*)\))?", line.replace("=()", "")).groups()
    value = memory_pipeline
    for part in path.split("."):
        name = part.removesuffix("()")
        if not hasattr(value, name):
            return name in getattr(value, "__annotations__", {}) and parameters is None
        value = getattr(value, name)() if part.endswith("()") else getattr(value, name)
    return parameters is None or accepts(value, parameters)


def accepts(function, shown):
    """Return whether a function has the shown parameters, with the positional ones in order."""
    before, _, after = re.sub(r"=[^,]*|\*\*\w+", "", shown).partition("*")
    positional, keywords = re.findall(r"\w+", before), re.findall(r"\w+", after)
    function = function.__init__ if inspect.isclass(function) else function
    actual = dict(inspect.signature(function).parameters)
    actual.pop("self", None)
    by_position = [name for name, value in actual.items() if value.kind != value.KEYWORD_ONLY]
    return by_position[: len(positional)] == positional and set(keywords) <= actual.keys()
