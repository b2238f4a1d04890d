"""The YAML block at the top of a Markdown file."""

import re
from dataclasses import dataclass, field

import yaml

from memory_pipeline.errors import InputError
from memory_pipeline.records.knowledge import Level, parse_level, parse_tags
from memory_pipeline.records.text import clean

MAX_CHARACTERS = 20_000
MAX_ITEM = 2000

_BLOCK = re.compile(r"\A\s*---[ \t]*\n(?P<yaml>.*?)^(?:---|\.\.\.)[ \t]*$", re.S | re.M)
_RULED_SECTION = re.compile(r"[ \t]*\n\s*#{1,6} ")
_OPENING = re.compile(r"\A---[ \t]*\n\w+:")


@dataclass
class FrontMatter:
    body: str
    """The text with the description and blank lines for the block, so that line numbers hold."""
    title: str = ""
    tags: tuple[str, ...] = ()
    level: Level | None = None
    meta: dict[str, str | list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_front_matter(text: str) -> FrontMatter:
    """A block that cannot be read stays in the body, with a warning."""
    block = _BLOCK.match(text)
    if not block:
        return (
            _as_text(text, "it has no closing ---") if _OPENING.match(text) else FrontMatter(text)
        )
    if _RULED_SECTION.match(block["yaml"]):  # Two rules with a heading between them.
        return FrontMatter(text)
    if len(block["yaml"]) > MAX_CHARACTERS:
        return _as_text(text, f"it is over {MAX_CHARACTERS:,} characters")
    try:
        # Every value stays a string, so that the tag `no` and the title `1.10` survive.
        fields = yaml.load(block["yaml"], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {text.count(chr(10), 0, block.start(1)) + mark.line + 1}" if mark else ""
        return _as_text(text, f"it is not valid YAML{line}")
    if fields is None and block["yaml"].strip():  # To YAML, headings are comments.
        return FrontMatter(text)
    if not isinstance(fields or {}, dict):
        return _as_text(text, "it is not a set of `key: value` lines")
    matter = FrontMatter(text)
    for key, value in (fields or {}).items():
        _take(matter, clean(key).strip().lower(), value)
    # In a file that holds nothing else, the block is the note.
    if (rest := text[block.end() :]).strip() or not matter.meta:
        description = matter.meta.get("description") or matter.meta.get("summary")
        lead = " ".join(description.split()) if isinstance(description, str) else ""
        matter.body = "\n" + lead + "\n" * (block[0].count("\n") - 1) + rest
    return matter


def _take(matter: FrontMatter, key: str, value: object) -> None:
    match key, value:
        case "title", str(title):
            matter.title = " ".join(clean(title).split())
        case "tags" | "tag", str(tags):
            matter.tags = parse_tags(
                re.split(r"[,;]" if re.search("[,;]", tags) else " ", clean(tags))
            )
        case "tags" | "tag", list(tags) if all(isinstance(tag, str) for tag in tags):
            matter.tags = parse_tags(map(clean, tags))
        case "level", str(level):
            try:
                matter.level = parse_level(level) if level else None
            except InputError as error:
                matter.warnings.append(f"its level was ignored: {error}")
        case "title" | "tags" | "tag" | "level", _:
            matter.warnings.append(f"`{key}` in its front matter is not text, and was ignored")
        case _, str(text):
            matter.meta[key] = clean(text)
        case _, list(items) if all(isinstance(item, str) for item in items):
            matter.meta[key] = [clean(item[:MAX_ITEM]) for item in items]


def _as_text(text: str, reason: str) -> FrontMatter:
    return FrontMatter(text, warnings=[f"its front matter was learned as text: {reason}"])
