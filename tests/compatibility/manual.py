"""Extraction of what a release's manual shows: its example blocks, and the names that it uses.

Only the Markdown is read, never the code, so a name that is not documented is not promised.
"""

import ast
import builtins
import re
from collections.abc import Iterator

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n?", re.S | re.M)
_TABLE = re.compile(r"^(\|.*)\n\|[-|: ]+\n((?:\|.*\n?)+)", re.M)
_SPAN = re.compile(r"`([^`]+)`")
_COMMAND = re.compile(
    r"(?:^|[$|;&]\s|\$\()\s*(mem|poimen)((?: [a-z][a-z-]*(?![\w./:-])){1,2})([^|;&#)\n]*)", re.M
)
_QUOTED = re.compile(r'"[^"$\n]*"')
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
_ROUTE = re.compile(r"(?:GET|POST|PUT|PATCH|DELETE) /[^\s?]*")
_PYTHON_IMPORT = re.compile(r"^from memory_pipeline import (.+)", re.M)
_CLASS = re.compile(r"[A-Z][a-z]\w*(?:\.\w+)?(?:\(.*\))?")
_MEMBER = re.compile(r"[a-z]\w*(?:\(.*\))?")

_NOT_PROMISED = {
    *(f"flag --{name}" for name in ("all", "draws", "ephemeral", "no-verify", "servers")),
    *("flag --one-line", "flag --oneline", "flag --show"),
    *(f"python {name}" for name in ("Forwarded", "Host", "Origin", "RunStatus", "Status")),
}
"""Text in code font that looks like one of Poimen's flags or Python exports, and is not."""


def examples(page: str) -> dict[str, str]:
    """Return a page's code blocks that state a language, as files such as `01.sh`."""
    blocks = [block for block in _BLOCK.findall(page) if block[0]]
    return {f"{number:02}.{language}": text for number, (language, text) in enumerate(blocks, 1)}


def shown_names(path: str, page: str) -> set[str]:
    """Return a line such as `setting chunk_size` for each name that a page shows."""
    prose = _BLOCK.sub("", page)
    spans = [" ".join(span.split()) for span in _SPAN.findall(prose)]
    scripts = [text for language, text in _BLOCK.findall(page) if language in ("sh", "console")]
    names = {
        *_commands([*scripts, *spans, *_abbreviated_commands(prose)]),
        *(f"flag {flag[0]}" for span in spans if (flag := _FLAG.match(span))),
        *(f"route {route[0]}" for span in spans if (route := _ROUTE.match(span))),
        *_settings(path, prose),
        *_mcp_tools(prose),
        *(_reference_names(path, page) if path.startswith("reference/") else ()),
        *_python_names(_PYTHON_IMPORT.findall(page), prose),
    }
    return names - _NOT_PROMISED


def _tables(prose: str) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Yield each table's header cells and rows."""

    def cells(line: str) -> list[str]:
        return [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]

    for header, rows in _TABLE.findall(prose):
        yield cells(header), [cells(row) for row in rows.splitlines()]


def _commands(scripts: list[str]) -> Iterator[str]:
    for script in scripts:
        for program, words, arguments in _COMMAND.findall(_QUOTED.sub('""', script)):
            yield f"command {program}{words}"
            for flag in _FLAG.findall(arguments.partition(" -- ")[0]):
                yield f"command {program}{words} {flag}"


def _abbreviated_commands(prose: str) -> Iterator[str]:
    """Yield in full the commands that a table abbreviates, like `show` after `mem add`."""
    for header, rows in _tables(prose):
        for row in rows:
            spans = _SPAN.findall(row[0])
            if _COMMAND.match(header[0].strip("`")):
                yield from (f"{header[0].strip('`')} {span}" for span in spans)
            elif header[0].startswith("Command") and spans and _COMMAND.match(spans[0]):
                program = spans[0].split()[0]
                yield from (f"{program} {span}" for span in spans if not _COMMAND.match(span))


def _settings(path: str, prose: str) -> Iterator[str]:
    """Yield the keys in the tables of a page or a section that is named for settings."""
    for section in re.split(r"(?m)^(?=#+ )", prose):
        if "settings" in f"{path} {section.splitlines()[:1]}".lower():
            for header, rows in _tables(section):
                if header[0] in ("Key", "Field"):
                    yield from (f"setting {key}" for row in rows for key in _SPAN.findall(row[0]))


def _mcp_tools(prose: str) -> Iterator[str]:
    for header, rows in _tables(prose):
        if header[:2] == ["Tool", "Arguments"]:
            yield from (" ".join(["tool", *_SPAN.findall(row[0] + row[1])]) for row in rows)


def _python_names(imports: list[str], prose: str) -> Iterator[str]:
    """Yield a Python page's classes and their members, with any parameters that it shows.

    A table's members belong to the class in its header, or else to the page's first import.
    """
    if not imports:
        return
    imported = [name.strip() for line in imports for name in line.split(",")]
    classes = [span for span in _SPAN.findall(prose) if _CLASS.fullmatch(span)]
    yield from (f"python {name}" for name in (*imported, *classes) if not hasattr(builtins, name))
    for header, rows in _tables(prose):
        if header[0].startswith(("Method", "Member")):
            for row in rows:
                owner, cell = [*_SPAN.findall(header[0]), imported[0]][0], row[0]
                if cell == "The builder":
                    owner, cell = f"{owner}.builder()", row[1]
                members = filter(_MEMBER.fullmatch, _SPAN.findall(cell))
                yield from (f"python {owner}.{member}" for member in members)


def _reference_names(path: str, page: str) -> Iterator[str]:
    """Yield the names on a generated reference page, which has a heading for each."""
    exports = re.findall(r"\[(\w+)\]", "".join(re.findall(r"(?m)^Import these .*", page)))
    yield from (f"python {name}" for name in exports)
    for heading, body in re.findall(r"(?ms)^##+ ([^\n]+)\n(.*?)(?=^##+ |\Z)", page):
        cells = " ".join(row[0] for _, rows in _tables(body) for row in rows)
        if _COMMAND.match(heading):
            yield from _commands([f"{heading} {' '.join(_FLAG.findall(cells))}"])
        elif route := _ROUTE.match(heading):
            yield f"route {route[0]}"
        elif path == "reference/mcp":
            yield " ".join(["tool", heading, *_SPAN.findall(cells)])
        elif heading in exports and not _BLOCK.match(body.lstrip()):
            yield from (f"python {heading}.{field}" for field in _SPAN.findall(cells))
        elif block := _BLOCK.match(body.lstrip()):
            # `Builder` is not exported, so users reach its methods through `Workflow`.
            name = re.sub(r"^Builder\.", "Workflow.builder().", heading)
            if name.partition(".")[0] in exports:
                yield f"python {name}({_parameter_names(block[2])})"


def _parameter_names(signature: str) -> str:
    """Reduce `add(text: str, *, tags: list[str] = [])` to `text, *, tags`."""
    arguments = ast.parse(f"def {signature.strip()}: ...").body[0].args
    keywords = [argument.arg for argument in arguments.kwonlyargs]
    positional = [argument.arg for argument in arguments.args]
    return ", ".join([*positional, "*", *keywords] if keywords else positional)
