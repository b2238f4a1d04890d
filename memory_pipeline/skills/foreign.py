"""Read the instructions that other agents use: AGENTS.md, CLAUDE.md, Cursor's rules, SKILL.md."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from memory_pipeline.domain.errors import InputError
from memory_pipeline.skills.files import FRONT_MATTER, MOST_LINE, skill_of
from memory_pipeline.skills.record import Skill
from memory_pipeline.skills.stages import TRIGGERS
from memory_pipeline.system.text import normalize_key
from memory_pipeline.system.yaml_files import YamlDocument

DEFAULT_TRIGGER = "implement.enter"

_OWN_FIELDS = ("mode", "scope", "overrides", "order", "parameters")
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")


def is_definition(path: PurePosixPath) -> bool:
    name, folders = path.name.lower(), path.parent.as_posix()
    is_rule = bool(re.search(r"(^|/)\.(cursor|claude)/rules(/|$)", folders)) and name.endswith(
        ".md"
    )
    return (
        is_rule
        or name.endswith(".mdc")
        or name in ("agents.md", "claude.md", "skill.md", ".cursorrules")
    )


def skills_in(path: PurePosixPath, text: str, triggers: tuple[str, ...] = ()) -> list[Skill]:
    """One Skill for each trigger. `path` is from the top of the file's repository."""
    fields, body = _split(str(path), text)
    if not body.strip():
        raise InputError("It has no instructions.")
    named = [word for key in ("trigger", "triggers") for word in _items(fields.get(key))]
    ours = [normalize_key(word) for word in named if normalize_key(word) in TRIGGERS]
    others = [word for word in named if normalize_key(word) not in TRIGGERS]
    if wrong := [word for word in others if ours or re.fullmatch(r"(?i)\w+\.(enter|exit)", word)]:
        raise InputError(f"`trigger` cannot be {wrong[0]!r}.")
    conditions = _applicability(path, fields, others)
    title = _text(fields.get("name")) or _title(path)
    data = {
        "name": title[:MOST_LINE],
        "instructions": "\n\n".join([*conditions, body.strip("\n")]),
        "mode": "context",
        "enabled": _is_enabled(fields),
        **({key: fields[key] for key in _OWN_FIELDS if key in fields} if ours else {}),
    }
    id = _slug(_text(fields.get("id")) or title)
    chosen = list(dict.fromkeys(ours or triggers or [DEFAULT_TRIGGER]))
    return [
        skill_of(
            YamlDocument(
                str(path), data | {"trigger": one, "id": id + suffix_for(one) * (len(chosen) > 1)}
            )
        )
        for one in chosen
    ]


def suffix_for(trigger: str) -> str:
    return f"-{trigger.replace('.', '-')}"


def _split(origin: str, text: str) -> tuple[dict[str, Any], str]:
    if not (parts := FRONT_MATTER.fullmatch(text)):
        return {}, text
    try:
        fields = YamlDocument.parse(origin, parts[1]).data
    except InputError:  # Cursor writes `globs: *.ts`, which is not YAML.
        entries = re.findall(r"(?m)^([\w-]+):(.*(?:\n(?:[ \t]|- ).*)*)", parts[1])
        fields = {key: _leniently(origin, value) for key, value in entries}
    if fields and isinstance(fields, dict):
        return {normalize_key(key): value for key, value in fields.items()}, parts[2]
    return {}, text if parts[1].strip("- \n") else parts[2]  # Two rules, with text between them.


def _leniently(origin: str, value: str) -> object:
    try:
        return YamlDocument.parse(origin, f"key: {value}").data.get("key")
    except InputError:
        return re.sub(r"\n[ \t]*- ", ",", value).strip(" ,")


def _applicability(
    path: PurePosixPath, fields: dict[str, Any], keywords: list[str]
) -> Iterator[str]:
    """In words, for the agent to interpret. Poimen does not match files against patterns."""
    folder = re.sub(r"(^|/)\.(cursor|claude|agents)(/.*)?$", "", path.parent.as_posix())
    is_skill = path.name.lower() == "skill.md"
    if folder not in ("", ".") and is_definition(path) and not is_skill:
        yield f"This applies only to the files under {folder}/."
    if _text(fields.get("alwaysapply")).lower() in _YES:
        return
    globs = [glob for key in ("globs", "paths", "applyto") for glob in _items(fields.get(key))]
    if globs:
        yield f"This applies only to files that match: {', '.join(globs)}"
    if keywords:
        yield f"This applies only if the work concerns: {', '.join(keywords)}"
    if description := _text(fields.get("description")):
        yield f"When this applies: {description}"
    elif path.suffix.lower() == ".mdc" and fields and not globs:
        yield f"This applies only if the goal asks for @{path.stem}."
    if is_skill and path.parent.name:
        yield f"The files that it names are in {path.parent}/."


def _is_enabled(fields: dict[str, Any]) -> bool:
    off = (
        _text(fields.get(key)).lower() in _YES for key in ("disabled", "disable-model-invocation")
    )
    return _text(fields.get("enabled")).lower() not in _NO and not any(off)


def _title(path: PurePosixPath) -> str:
    if path.name.lower() == "skill.md":
        return path.parent.name or "skill"
    return path.stem if path.suffix.lower() == ".mdc" or "rules" in path.parts else str(path)


def _slug(name: str) -> str:
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower().removesuffix(".md"))
    return plain[-38:].strip("-_") or "imported"


def _text(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""


def _items(value: object) -> list[str]:
    """A list, or text with commas that are not inside a pattern's braces."""
    text = re.sub(r"^\[(.*)\]$", r"\1", _text(value))
    items = value if isinstance(value, list) else re.findall(r"(?:\{[^{}]*\}|[^,])+", text)
    return [word for item in items if (word := _text(item).strip("'\""))]
