"""Work out the correction that turns a failed command into one that passed, if there is one."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from msgspec.structs import replace

from memory_pipeline.memory.capture.arguments import head_of, is_flag, is_selector, operands_of
from memory_pipeline.memory.capture.invocations import is_verbosity, same_but_for_fixing
from memory_pipeline.memory.capture.roles import role_of
from memory_pipeline.memory.corrections.parts import Part
from memory_pipeline.memory.corrections.shapes import active_characters, has_shape
from memory_pipeline.records.corrections import ANY, Correction
from memory_pipeline.signatures.categories import categories_of, is_about_own_code, is_red_test
from memory_pipeline.signatures.commands import is_assignment, without_launcher
from memory_pipeline.signatures.complaints import Complaints, is_named

Words = tuple[str, ...]

_LAUNCHES = r"--|run|exec|x|dlx|-m|(?:ba|z)?sh|python[\d.]*|node|ruby|perl|\w*-run|\w+x|sudo"
_TEST_FOLDER = r"(?:^|/)(?:tests?|spec|__tests__)(?:/|$)"
_MAX_CHANGED_WORDS = 3
_SIMILAR = 0.5


class Error(NamedTuple):
    """What the failed command printed."""

    summary: str
    complaints: Complaints

    @property
    def evidence(self) -> str:
        return self.complaints.output

    def is_something_missing(self) -> bool:
        categories = categories_of(self.summary) & {"dependency", "missing"}
        return bool(categories) and not self.is_own_code()

    def is_own_code(self) -> bool:
        return is_about_own_code(self.summary, self.evidence)

    def is_red_test(self) -> bool:
        return is_red_test(self.summary, self.evidence)

    def names(self, word: str) -> bool:
        return is_named(word, [self.summary]) or is_named(word.removeprefix("./"), [self.summary])


class Change(NamedTuple):
    """A failed part and a later one. `before` and `after` are their words, less verbosity."""

    old: Part
    new: Part
    before: Words
    after: Words
    error: Error


def correction_between(old: Part, new: Part, error: Error) -> Correction | None:
    before, after = (_significant(part.words, error) for part in (old, new))
    change = Change(old, new, before, after, error)
    for find in (
        _relative_cd,
        _mangling,
        _quoting,
        _surroundings,
        _wrapper,
        _program,
        _flag,
        _arguments,
    ):
        if correction := find(change):
            return None if has_shape(new, correction) else correction
    return None


def _significant(words: Words, error: Error) -> Words:
    return tuple(
        word
        for before, word in zip(("", *words), words, strict=False)
        if word == "--"
        or not (before and is_verbosity(words[0], before, word))
        or error.complaints.rejects(word)
    )


def _relative_cd(change: Change) -> Correction | None:
    """Find a `cd` that failed only because the shell was not where it was thought to be."""
    _, new, before, after, error = change
    if before[0] != "cd" or before[-1].startswith(("/", "~", "$")):
        return None
    place = after[-1] if after[0] == "cd" else new.folder
    is_there = f"/{place.rstrip('/')}".endswith(f"/{before[-1].removeprefix('./').rstrip('/')}")
    if is_there and before != after and error.complaints.cannot_run(before[-1]):
        return Correction(("cd",), ("cd",), needs_absolute_path=True, is_explained=True)
    return None


def _mangling(change: Change) -> Correction | None:
    head = head_of(change.before)
    mangled = next(filter(None, map(change.error.complaints.mangled_in, change.before)), "")
    if mangled and head_of(change.after) == head:
        return Correction(head, head, mangled=mangled, is_explained=True)
    return None


def _quoting(change: Change) -> Correction | None:
    old, new, before, _, error = change
    head, complaints = head_of(before), error.complaints
    quoted = {word.value: word.text for word in new.typed}
    for word in old.typed if head_of(change.after) == head else ():
        tamed = active_characters(word.text) - active_characters(quoted.get(word.value, word.text))
        is_explained = bool(complaints.cannot_expand(word.value) or complaints.rejections)
        if tamed and (is_explained or (before == change.after and not error.is_red_test())):
            character = next(letter for letter in word.text if letter in tamed)
            return Correction(head, head, unquoted=character, is_explained=is_explained)
    return None


def _surroundings(change: Change) -> Correction | None:
    """Find a variable, an `export` or a `cd` that was put in front of the same command."""
    old, new, before, after, error = change
    is_not_found = error.complaints.cannot_run(before[0])
    if before != after and not (is_not_found and before[0] == after[0]):
        return None
    head = before[:1] if is_not_found else head_of(before)
    setup = tuple(text for text in new.setup if text not in old.setup)
    dropped = tuple(text for text in old.setup if text not in new.setup and is_assignment(text))
    is_named_variable = any(
        error.names(re.split("[ =]", text)[-2]) for text in setup if "=" in text
    )
    is_explained = error.is_something_missing() or is_named_variable
    if any(map(is_selector, setup)):
        return None
    correction = Correction(head, head, dropped, setup=setup, is_explained=is_explained)
    # An agent's report of its folder may lag, so a `cd` that seems to lead nowhere counts too.
    has_moved = new.folder != old.folder or (new.has_moved and not old.has_moved and is_explained)
    if has_moved and not (error.is_own_code() or re.search(_TEST_FOLDER, new.folder)):
        # A path that was wrong from one folder, or a `cd` that went astray, may never come again.
        paths = tuple(word for word in before[len(head) :] if "/" in word and not is_flag(word))
        correction = replace(correction, folder=old.folder, new_folder=new.folder, kept=paths)
        return replace(correction, is_explained=is_explained and not (paths or old.has_moved))
    return correction if (setup or dropped) and new.folder == old.folder else None


def _wrapper(change: Change) -> Correction | None:
    """Find words in front of the command that were taken away, or put there."""
    _, new, before, after, error = change
    complaints, is_not_found = error.complaints, error.complaints.cannot_run(before[0])
    if start := _start_of(after, within=before):
        wrapper = tuple(ANY if word[:1].isdigit() else word for word in before[:start])
        if is_not_found:
            return Correction(wrapper, (), is_explained=True)
        is_explained = complaints.rejects(after[0]) or complaints.shows_usage_of(before[0])
        if is_explained or (before[start:] == after and not error.is_own_code()):
            head = after[:1] if is_explained else head_of(after)
            return Correction((*wrapper, *head), head, is_explained=is_explained)
    if (start := _start_of(before, within=after)) and not error.is_red_test():
        is_launched = re.fullmatch(_LAUNCHES, after[start - 1].rpartition("/")[2])
        if is_launched or without_launcher(new.simple.words) == after[start:]:
            head = before[:1] if is_not_found else head_of(before)
            is_explained = is_not_found or error.is_something_missing()
            if is_not_found or after[start:] == before:
                return Correction(head, (*after[:start], *head), is_explained=is_explained)
    return None


def _start_of(command: Words, within: Words) -> int:
    """Return where a command's first two words stand in a longer one, or 0."""
    opening = command[:2]
    return next((at for at in range(1, 6) if within[at : at + len(opening)] == opening), 0)


def _program(change: Change) -> Correction | None:
    """Find another program in the place of the one that failed."""
    old, new, before, after, error = change
    if before[0] == after[0]:
        return None
    arguments, complaints = before[1:], error.complaints
    start = len(after) - len(arguments)
    short, long = sorted((words[0].rpartition("/")[2] for words in (before, after)), key=len)
    is_like = bool(re.fullmatch(rf"g?{re.escape(short)}(?:[\d.]*|-[\w.]+)", long))
    has_role = role_of(old.simple) == role_of(new.simple) or bool(old.upstream)
    keeps_arguments = bool(operands_of(arguments)) and 0 < start <= 2 and after[start:] == arguments
    is_same_input = (bool(old.upstream) and old.upstream == new.upstream) or (
        bool(operands_of(arguments)) and operands_of(arguments) == operands_of(after[1:])
    )
    new_flags = tuple(word for word in after[1:] if is_flag(word) and word not in before)
    if complaints.cannot_run(before[0]):
        if is_like or (keeps_arguments and has_role):
            new_head = after[:start] if keeps_arguments else after[:1]
            return Correction(before[:1], new_head, is_explained=True)
        if is_same_input and has_role:
            return Correction(before[:1], (after[0], *new_flags), is_explained=True)
    rejected = tuple(word for word in arguments if is_flag(word) and complaints.rejects(word))
    if rejected and is_same_input and has_role:
        return Correction(before[:1], after[:1], rejected, new_flags, is_explained=True)
    if keeps_arguments and (has_role or is_like) and not error.is_own_code():
        head = head_of(before)
        is_explained = is_like and error.is_something_missing()
        return Correction(head, (*after[:start], *head[1:]), is_explained=is_explained)
    return None


def _flag(change: Change) -> Correction | None:
    """Find a flag that the program refused, and that was dropped or replaced."""
    old, new, before, after, error = change
    complaints = error.complaints
    gone = [word for word in before[1:] if is_flag(word) and word not in after]
    refused = [word for word in gone if complaints.rejects(word)]
    if not refused and complaints.shows_usage_of(before[0]) and not complaints.rejections:
        refused = [word for word in gone if not is_named(word, complaints.output.split("\n"))]
    if len(refused) != 1:
        return None
    [flag], at = refused, before.index(refused[0])
    bare, valueless = (*before[:at], *before[at + 1 :]), (*before[:at], *before[at + 2 :])
    has_value = len(operands_of(bare)) > len(operands_of(valueless)) > 1
    has_value = has_value and operands_of(valueless) == operands_of(after)
    rest = valueless if has_value else bare
    new_flags = [word for word in after if is_flag(word) and word not in before]
    added = tuple(word for word in new_flags if _are_similar(_name(word), _name(flag), 0.7))[:1]
    is_same_work = operands_of(rest) == operands_of(after) and old.upstream == new.upstream
    if head_of(rest) != head_of(after) or not (added or is_same_work or len(head_of(rest)) > 1):
        return None
    if not added and is_same_work and len(new_flags) == 1:
        added = (new_flags[0],)
    name, equals, value = flag.partition("=")
    if equals and all(word.endswith(f"={value}") for word in added):
        flag, added = f"{name}={ANY}", tuple(word.replace(f"={value}", f"={ANY}") for word in added)
    head = head_of(before)
    removed = (flag, ANY) if has_value else (flag,)
    return Correction(head, head, removed, added, is_explained=True)


def _arguments(change: Change) -> Correction | None:
    """Find a subcommand or an argument that was replaced, or flags that were added."""
    old, new, before, after, error = change
    if before[0] != after[0] or error.is_red_test() or same_but_for_fixing(before, after):
        return None
    opcodes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    regions = [(i, before[i:j], after[k:m]) for tag, i, j, k, m in opcodes if tag != "equal"]
    added = tuple(word for _, _, words in regions for word in words)
    if not regions or len(added) > _MAX_CHANGED_WORDS + 1:
        return None
    if any(is_selector(word) for word in added) or old.folder != new.folder:
        return None
    at, removed, replacement = regions[0]
    if any(words for _, words, _ in regions[1:]) or len(removed) > _MAX_CHANGED_WORDS:
        return None
    if at < len(head_of(before)) and replacement and not is_flag(replacement[0]):
        return _subcommand(change, at, added[len(replacement) :])
    if role_of(new.simple) == "look" != role_of(old.simple):
        return None
    if removed:
        return _replacement(change, at, removed, added) if len(regions) == 1 else None
    return _addition(change, at, added)


def _subcommand(change: Change, at: int, added: Words) -> Correction | None:
    old, new, before, after, error = change
    head, new_head = head_of(before), head_of(after)
    arguments = before[len(head) :]
    has_role = role_of(old.simple) == role_of(new.simple)
    if error.complaints.rejects(before[at]) or (
        error.names(before[at]) and not error.is_own_code()
    ):
        is_like = before[at] in after or _are_similar(before[at], after[at])
        if head[-1] in after[at:]:  # Words were put in before it.
            new_head = after[: after.index(head[-1], at) + 1]
        if is_like or (arguments and has_role and after[len(new_head) :] == arguments):
            return Correction(head, new_head, is_explained=error.complaints.rejects(before[at]))
    # A build that fails where a check of the very same target passes was the wrong command.
    is_specific = any(map(is_flag, arguments)) and any("/" in word for word in arguments)
    if is_specific and (role_of(old.simple), role_of(new.simple)) == ("build", "check"):
        return Correction(head, new_head, added=added, kept=arguments)
    return None


def _replacement(change: Change, at: int, removed: Words, added: Words) -> Correction | None:
    old, _, before, _, error = change
    head = head_of(before)
    if " ".join(removed) == " ".join(added):  # Quotes made one word of several.
        return Correction(head, head, removed, added)
    is_value = is_flag(before[at - 1]) and not is_flag(removed[0])
    if is_flag(removed[0]) or is_value:
        if len(removed) > 1 or (added and is_flag(added[0]) == is_value):
            return None
        is_explained = any(map(error.complaints.rejects, removed))
        is_same_flag = is_value or (added and _name(added[0]) == _name(removed[0]))
        if is_explained or any(map(error.names, removed)) or is_same_flag:
            flag = before[at - 1 : at] if is_value and added else ()
            if is_explained or not (error.is_something_missing() or is_selector(before[at - 1])):
                return Correction(
                    head, head, (*flag, *removed), (*flag, *added), is_explained=is_explained
                )
        return None
    is_looking = role_of(old.simple) == "look"
    if len(removed) != 1 or len(added) != 1 or is_looking or not error.is_something_missing():
        return None
    [wrong], [right] = removed, added
    is_same_file = right.rpartition("/")[2] == wrong.rpartition("/")[2]
    is_name = not re.search(r"[/.\d]", wrong + right) and _are_similar(wrong, right, 0.4)
    if error.names(wrong) and (is_same_file or is_name):
        return Correction(head, head, removed, added)
    return None


def _addition(change: Change, at: int, added: Words) -> Correction | None:
    _, _, before, _, error = change
    head, complaints = head_of(before), error.complaints
    if added == ("",) and is_flag(flag := before[at - 1]):  # The flag wants a value.
        return Correction(head, head, (flag,), (flag, ""), is_explained=bool(complaints.rejections))
    if not is_flag(added[0]):
        return None
    is_explained = is_named(added[0], complaints.output.split("\n")) and not complaints.usage
    is_explained = is_explained and not error.is_own_code()
    # What the error itself supplied, such as the name of a branch, is different each time.
    added = (*added[:2], *(ANY if word in error.evidence else word for word in added[2:]))
    kept = () if is_explained else operands_of(before[len(head) :])
    return Correction(head, head, added=added, kept=kept, is_explained=is_explained)


def _name(flag: str) -> str:
    return flag.partition("=")[0]


def _are_similar(left: Sequence[str], right: Sequence[str], least: float = _SIMILAR) -> bool:
    return SequenceMatcher(None, left, right).ratio() >= least
