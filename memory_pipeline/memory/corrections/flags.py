"""Find the correction between two runs of one program: in its flags, subcommand or operands."""

import re
from difflib import SequenceMatcher

from memory_pipeline.domain.lessons import ANY, Correction
from memory_pipeline.memory.capture.arguments import head_of, is_flag, is_selector, operands_of
from memory_pipeline.memory.capture.invocations import same_but_for_fixing
from memory_pipeline.memory.corrections.comparison import Comparison, Words, are_similar
from memory_pipeline.signatures.error_categories import is_named

_MAX_CHANGED_WORDS = 4
# These tell a compiler more about the program, where other flags may tell it to look away.
_BUILD_FLAG = r"-[lLID]\S*|-std=\S+|-pthread|-fPIC|-tags\b.*|--(?:all-)?features\b.*|--jsx\b.*"


def refused_flag(comparison: Comparison) -> Correction | None:
    """Find a flag that the program refused, and that was moved, dropped or replaced."""
    old, new, before, after, error = comparison
    complaints, head = error.complaints, head_of(before)
    flags = [word for word in before[1:] if is_flag(word)]
    refused = [flag for flag in flags if complaints.rejects(flag)]
    if not refused and complaints.shows_usage_of(before[0]) and not complaints.rejections:
        lines = complaints.output.split("\n")
        refused = [flag for flag in flags if flag not in after and not is_named(flag, lines)]
    if len(refused) != 1 or before[0] != after[0]:
        return None
    [flag], at = refused, before.index(refused[0])
    if flag in after:
        return _moved(comparison, flag)
    rest = (*before[:at], *before[at + 1 :])
    others = operands_of((*before[:at], *before[at + 2 :]))
    value = operands_of(before[at + 1 : at + 2])
    has_value = bool(value and value[0] not in after and others[1:] and set(others) <= set(after))
    rest = (*before[:at], *before[at + 2 :]) if has_value else rest
    new_flags = tuple(word for word in after if is_flag(word) and word not in before)
    added = tuple(word for word in new_flags if are_similar(_name(word), _name(flag), 0.7))[:1]
    is_same_work = operands_of(rest) == operands_of(after) and old.upstream == new.upstream
    if head_of(rest) != head_of(after):
        return None
    if has_value and len(new_flags) == 1:  # The value had to be put in other terms.
        values = (value, ()) if is_same_work else ((ANY,), (ANY,))
        return Correction(
            head, head, (flag, *values[0]), (*new_flags, *values[1]), is_explained=True
        )
    if not (added or is_same_work or len(head_of(rest)) > 1):
        return None
    added = added or (new_flags if is_same_work and len(new_flags) == 1 else ())
    name, equals, given = flag.partition("=")
    if equals and all(word.endswith(f"={given}") for word in added):
        flag, added = f"{name}={ANY}", tuple(f"{_name(word)}={ANY}" for word in added)
    return Correction(head, head, (flag, ANY) if has_value else (flag,), added, is_explained=True)


def changed_arguments(comparison: Comparison) -> Correction | None:
    """Find a subcommand or an argument that was replaced, or flags that were added."""
    old, new, before, after, error = comparison
    if before[0] != after[0] or error.is_red_test() or same_but_for_fixing(before, after):
        return None
    opcodes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    regions = [(i, before[i:j], after[k:m]) for tag, i, j, k, m in opcodes if tag != "equal"]
    added = tuple(word for _, _, words in regions for word in words)
    if not regions or old.folder != new.folder or any(map(is_selector, added)):
        return None
    at, removed, replacement = regions[0]
    if any(words for _, words, _ in regions[1:]) or len(removed + added) > _MAX_CHANGED_WORDS + 1:
        return None
    if at < len(head_of(before)) and replacement and not is_flag(replacement[0]):
        return _subcommand(comparison, at, added[len(replacement) :])
    old_role, new_role = comparison.roles()
    if len(regions) > 1 or new_role == "look" != old_role:
        return None
    if not removed:
        return _addition(comparison, at, added)
    if is_flag(removed[0]) or is_flag(before[at - 1]):
        return _other_flag(comparison, at, removed, added)
    return _other_operand(comparison, removed, added)


def _moved(comparison: Comparison, flag: str) -> Correction | None:
    _, _, before, after, _ = comparison
    head, at = head_of(before), after.index(flag)
    if after[at - 1] == "--" and "--" not in before and head_of(after) == head:
        return Correction(head, head, (flag,), ("--", flag), is_explained=True)
    new_head = after[: len(head) + 1]
    if at < len(head) and tuple(word for word in new_head if word != flag) == head:
        return Correction(head, new_head, (flag,), is_explained=True)
    return None


def _subcommand(comparison: Comparison, at: int, added: Words) -> Correction | None:
    _, _, before, after, error = comparison
    head, new_head, roles = head_of(before), head_of(after), comparison.roles()
    arguments, is_refused = before[len(head) :], error.complaints.rejects(before[at])
    if is_refused or (error.names(before[at]) and not error.is_verdict()):
        is_like = before[at] in after or are_similar(before[at], after[at], 0.5)
        if head[-1] in after[at:]:  # Words were put in before it.
            new_head = after[: after.index(head[-1], at) + 1]
        if is_like or (arguments and roles[0] == roles[1] and after[len(new_head) :] == arguments):
            return Correction(head, new_head, is_explained=is_refused)
    # A build that fails where a check of the very same target passes was the wrong command.
    is_specific = any(map(is_flag, arguments)) and any("/" in word for word in arguments)
    if is_specific and roles == ("build", "check"):
        return Correction(head, new_head, added=added, kept=arguments)
    return None


def _other_flag(comparison: Comparison, at: int, removed: Words, added: Words) -> Correction | None:
    """Find one flag, or one flag's value, that was dropped or replaced."""
    _, _, before, _, error = comparison
    head, is_value = head_of(before), not is_flag(removed[0])
    if len(removed) > 1 or (is_flag(added[0]) == is_value if added else is_value):
        return None
    is_explained = error.complaints.rejects(removed[0])
    flag = before[at - 1 : at] if is_value else ()
    is_build = added and re.fullmatch(_BUILD_FLAG, (*flag, *added)[0])
    is_other_work = (is_value and error.is_something_missing()) or is_selector((*flag, *removed)[0])
    if not is_explained and (is_other_work or (error.is_verdict() and not is_build)):
        return None
    return Correction(head, head, (*flag, *removed), (*flag, *added), is_explained=is_explained)


def _other_operand(comparison: Comparison, removed: Words, added: Words) -> Correction | None:
    _, _, before, _, error = comparison
    head = head_of(before)
    if " ".join(removed) == " ".join(added):  # Quotes made one word of several.
        return Correction(head, head, removed, added)
    if len(removed) != 1 or len(added) != 1 or comparison.roles()[0] == "look":
        return None
    [wrong], [right] = removed, added
    is_same_file = right.rpartition("/")[2] == wrong.rpartition("/")[2]
    is_name = not re.search(r"[/.\d]", wrong + right) and are_similar(wrong, right, 0.4)
    is_mended = error.is_something_missing() and error.names(wrong) and (is_same_file or is_name)
    return Correction(head, head, removed, added) if is_mended else None


def _addition(comparison: Comparison, at: int, added: Words) -> Correction | None:
    old, _, before, _, error = comparison
    head, complaints = head_of(before), error.complaints
    if added == ("",) and is_flag(flag := before[at - 1]):  # The flag wants a value.
        return Correction(head, head, (flag,), (flag, ""), is_explained=bool(complaints.rejections))
    is_build = re.fullmatch(_BUILD_FLAG, added[0])
    if at < len(before) and all(word.isalpha() for word in before[len(head) : at]):
        head = before[: max(at, len(head))]  # These may be subcommands, which the flag must follow.
    if not is_flag(added[0]) or (error.is_verdict() and not is_build):
        return None
    is_explained = is_named(added[0], complaints.output.split("\n")) and not complaints.usage
    # What the error itself supplied, such as the name of a branch, is different each time.
    is_supplied = (
        at > 1 and not is_flag(word) and word in error.evidence for at, word in enumerate(added)
    )
    return Correction(
        head,
        head,
        added=tuple(
            ANY if supplied else word for word, supplied in zip(added, is_supplied, strict=True)
        ),
        place=0 if at == len(before) else min(at, len(head)),
        kept=() if is_explained else before[len(head) :],
        folder=old.folder,
        is_explained=is_explained and not is_build,
    )


def _name(flag: str) -> str:
    return flag.partition("=")[0]
