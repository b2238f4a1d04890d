"""Find the mistakes in a document that POML lets pass in silence."""

import inspect
import posixpath
import re
from collections.abc import Mapping
from functools import cache
from html.parser import HTMLParser
from typing import Any, NamedTuple

from memory_pipeline.domain.errors import InputError, suggestion
from memory_pipeline.prompts.expressions import UNKNOWN, Scope, faults_of, value_of
from memory_pipeline.prompts.registry import json_object
from memory_pipeline.prompts.renderer import PromptFile

# A tag is known by its letters alone. These have the attributes of a method of `poml.Prompt`.
_ALIASES = {
    "doc": "document",
    "examples": "exampleset",
    "qa": "question",
    "cp": "captionedparagraph",
    "input": "exampleinput",
    "output": "exampleoutput",
    "msgcontent": "messagecontent",
    "systemmsg": "systemmessage",
    "humanmsg": "humanmessage",
    "aimsg": "aimessage",
    "poml": "text",
    "div": "text",
    "p": "paragraph",
    "span": "inline",
    "br": "newline",
    "h": "header",
    "section": "subcontent",
    "b": "bold",
    "i": "italic",
    "u": "underline",
    "s": "strikethrough",
    "strike": "strikethrough",
    "item": "listitem",
    "img": "image",
    "obj": "object",
    "dataobj": "object",
}
_TOOL = ("tooldefinition", "tooldef", "tool")
_TOP_ONLY = (*_TOOL, "outputschema", "runtime", "stylesheet")
_SPECIAL = {
    "let": {"name", "src", "type", "value"},
    "include": {"src"},
    "outputschema": {"parser"},
    **{tag: {"name", "description", "parser"} for tag in _TOOL},
}
_ENTITY = re.compile(r"&(#?\w+);")
_COMMENT = re.compile(r"<!--.*?-->", re.S)
_EXPRESSION = re.compile(r"\{\{(.+?)\}\}(?!\})", re.S)
_LOOP = re.compile(r"\s*([\w$]+)\s+in\s+(.+)", re.S)


class _Tag(NamedTuple):
    name: str
    line: int
    loop: Scope


class Lint(HTMLParser):
    """Reads a document and all that it includes, in every branch, with sample values."""

    def __init__(
        self, name: str, files: Mapping[str, PromptFile], scope: Scope, within: tuple[str, ...] = ()
    ) -> None:
        super().__init__(convert_charrefs=False)
        self.problems: list[str] = []
        self.read = {name}
        self._name, self._files, self._within = name, files, within
        self._scope = dict(scope)
        self._open: list[_Tag] = []
        text = files[name].text
        self._find_entities(_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text))
        self.feed(text)
        self.close()
        for tag, line, _ in self._open:
            self._report(f"<{tag}> is never closed.", line)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        kind, given = _letters(tag), {name: value or "" for name, value in attrs}
        self._open.append(_Tag(tag, self.getpos()[0], self._loop(given.get("for", ""))))
        if self._within and kind in _TOP_ONLY:
            self._report(f"POML drops <{tag}> in an included file. Move it to the role's document.")
        known = _attributes(kind)
        for name, value in given.items():
            if known and _letters(name) not in known:
                self._report(f"<{tag}> has no attribute {name!r}. {suggestion(name, known)}")
            elif name == "if":
                self._condition(_bare(value))
            elif name != "for":
                self._expressions(value)
        if kind == "let":
            self._let(given)
        elif kind == "include":
            self._include(given.get("src", ""))

    def handle_endtag(self, tag: str) -> None:
        if not self._open:
            self._report(f"</{tag}> closes nothing.")
            return
        opened, line, _ = self._open.pop()
        if opened != tag:
            self._report(f"</{tag}> closes the <{opened}> of line {line}.")

    def handle_data(self, data: str) -> None:
        self._expressions(data)

    def _seen(self) -> Scope:
        return self._scope | {name: one for tag in self._open for name, one in tag.loop.items()}

    def _expressions(self, text: str) -> None:
        for found in _EXPRESSION.finditer(text):
            line = self.getpos()[0] + text.count("\n", 0, found.start())
            if "\n" in found[1].strip():
                self._report("POML leaves an expression of several lines as text.", line)
            self._expression(found[1], line)

    def _expression(self, expression: str, line: int | None = None) -> Any:
        for fault in faults_of(expression, self._seen()):
            self._report(fault, line)
        return value_of(expression, self._seen())

    def _condition(self, expression: str) -> None:
        self._expression(expression)
        for part in (part.strip(" !()") for part in re.split(r"&&|\|\|", expression)):
            value = [] if part == "[]" else value_of(part, self._seen())
            if isinstance(value, list | dict):
                size = (
                    f"{part}.length" if isinstance(value, list) else f"Object.keys({part}).length"
                )
                self._report(f"{part} counts as true even when it is empty. Write {size}.")

    def _loop(self, text: str) -> dict[str, Any]:
        if not (loop := _LOOP.fullmatch(text)):
            return {}
        items = self._expression(_bare(loop[2]))
        item = items[0] if isinstance(items, list) and items else UNKNOWN
        return {loop[1]: item, "loop": {"index": 0, "length": 1, "first": True, "last": True}}

    def _let(self, given: Mapping[str, str]) -> None:
        value: Any = UNKNOWN
        if "value" in given:
            value = value_of(_bare(given["value"]), self._seen())
        elif (path := self._path(given.get("src", ""))) and path.endswith(".json"):
            try:
                value = json_object(self._files[path])
            except InputError:  # A list is as good, and POML itself refuses what is not JSON.
                value = UNKNOWN
        if "name" in given:
            self._scope[given["name"]] = value
        else:
            self._scope |= value if isinstance(value, dict) else {"*": UNKNOWN}

    def _include(self, source: str) -> None:
        if not (path := self._path(source)):
            return
        if path in (within := (*self._within, self._name)):
            self._report(f"{source} includes itself.")
            return
        inner = Lint(path, self._files, self._seen(), within)
        self.problems += inner.problems
        self.read |= inner.read

    def _path(self, source: str) -> str | None:
        if not source or "{{" in source or posixpath.isabs(source):
            return None
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self._name), source))
        if path not in self._files:
            self._report(f"There is no {source} among the prompts.")
            return None
        self.read.add(path)
        return path

    def _find_entities(self, text: str) -> None:
        for found in _ENTITY.finditer(text):
            is_named = found[1] in ("amp", "lt", "gt", "quot", "apos")
            remedy = f"#{found[1]};" if is_named else "the character itself"
            line = text.count("\n", 0, found.start()) + 1
            self._report(f"POML drops {found[0]}. Write {remedy}", line)

    def _report(self, problem: str, line: int | None = None) -> None:
        self.problems.append(
            f"{self._files[self._name].origin}:{line or self.getpos()[0]}: {problem}"
        )


def _letters(name: str) -> str:
    return re.sub("[-_]", "", name).lower()


def _bare(value: str) -> str:
    whole = _EXPRESSION.fullmatch(value.strip())
    return (whole[1] if whole else value).strip()


@cache
def _attributes(kind: str) -> frozenset[str]:
    """Empty for a tag that takes any, or that POML will itself refuse."""
    from poml.prompt import Prompt

    if kind in _SPECIAL:
        return frozenset({"for", "if", *_SPECIAL[kind]})
    methods = {_letters(name): one for name, one in inspect.getmembers(Prompt)}
    if not (own := methods.get(_ALIASES.get(kind, kind))) or kind in _TOP_ONLY:
        return frozenset()
    bases = [methods["inline"], methods["paragraph"]]
    if "caption" in inspect.signature(own).parameters:
        bases.append(methods["captionedparagraph"])
    names = {name for one in (own, *bases) for name in inspect.signature(one).parameters}
    return frozenset({"for", "if", *map(_letters, names - {"self", "kwargs"})})
