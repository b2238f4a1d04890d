"""Work out the correction that turns a failed command into one that passed, if there is one."""

import os
import re

from msgspec.structs import replace

from memory_pipeline.domain.lessons import ANY, Correction
from memory_pipeline.memory.capture.arguments import head_of, is_flag, is_selector, operands_of
from memory_pipeline.memory.corrections.comparison import Comparison, Error, Words
from memory_pipeline.memory.corrections.flags import changed_arguments, refused_flag
from memory_pipeline.memory.corrections.parts import Part
from memory_pipeline.memory.corrections.shapes import active_characters, are_namesakes, has_shape
from memory_pipeline.signatures.command_line_parser import is_assignment, without_launcher

_LAUNCHES = r"--|run|exec|x|dlx|-m|(?:ba|z)?sh|python[\d.]*|node|ruby|perl|\w*-run|\w+x|sudo"
_TEST_FOLDER = r"(?:^|/)(?:tests?|spec|__tests__)(?:/|$)"
# These say where and how a program runs. Any other may tell a check to look away.
_PLAIN_VARIABLE = r"TZ|LANG|LC_\w+|DISPLAY|CC|CXX|\w*(?:PATH|_HOME|_ROOT|_DIR|ENCODING|PORT|_URL)"


def correction_between(old: Part, new: Part, error: Error) -> Correction | None:
    comparison = Comparison.of(old, new, error)
    finders = (_relative_cd, _mangling, _quoting, _surroundings, _wrapper, _program)
    for find in (*finders, refused_flag, changed_arguments):
        if correction := find(comparison):
            return None if has_shape(new, correction) else correction
    return None


def _relative_cd(comparison: Comparison) -> Correction | None:
    """Find a `cd` that failed only because the shell was not where it was thought to be."""
    _, new, before, after, error = comparison
    if before[0] != "cd" or before[-1].startswith(("/", "~", "$")):
        return None
    place = after[-1] if after[0] == "cd" else os.path.normpath(f"{new.checkout}/{new.folder}")
    is_there = f"/{place.rstrip('/')}".endswith(f"/{before[-1].removeprefix('./').rstrip('/')}")
    if is_there and before != after and error.complaints.cannot_run(before[-1]):
        return Correction(("cd",), ("cd",), needs_absolute_path=True, is_explained=True)
    return None


def _mangling(comparison: Comparison) -> Correction | None:
    head = head_of(comparison.before)
    mangled = next(filter(None, map(comparison.error.complaints.mangled_in, comparison.before)), "")
    if mangled and head_of(comparison.after) == head:
        return Correction(head, head, mangled=mangled, is_explained=True)
    return None


def _quoting(comparison: Comparison) -> Correction | None:
    old, new, before, _, error = comparison
    head, complaints = head_of(before), error.complaints
    quoted = {word.value: word.text for word in new.typed}
    for word in old.typed if head_of(comparison.after) == head else ():
        tamed = active_characters(word.text) - active_characters(quoted.get(word.value, word.text))
        is_explained = bool(complaints.cannot_expand(word.value) or complaints.rejections)
        if tamed and (is_explained or (before == comparison.after and not error.is_red_test())):
            character = next(letter for letter in word.text if letter in tamed)
            return Correction(head, head, unquoted=character, is_explained=is_explained)
    return None


def _surroundings(comparison: Comparison) -> Correction | None:
    """Find a variable, an `export` or a `cd` that was put in front of the same command."""
    old, new, before, after, error = comparison
    is_not_found = error.complaints.cannot_run(before[0])
    if before != after and not (is_not_found and before[0] == after[0]):
        return None
    head = before[:1] if is_not_found else head_of(before)
    setup = tuple(text for text in new.setup if text not in old.setup)
    dropped = tuple(text for text in old.setup if text not in new.setup and is_assignment(text))
    names = [found[1] for text in (*setup, *dropped) if (found := re.search(r"(\w+)=", text))]
    is_explained = error.is_something_missing() or any(map(error.names, names))
    is_plain = all(re.fullmatch(_PLAIN_VARIABLE, name) for name in names)
    if any(map(is_selector, setup)) or (error.is_verdict() and not is_plain):
        return None
    # A relative path in front of a command holds only in the folder where it was typed.
    has_relative_path = any(not re.search(r"=[\"']?[/~$]", text) for text in setup)
    folder = old.folder if has_relative_path else ""
    correction = Correction(
        head, head, dropped, setup=setup, folder=folder, is_explained=is_explained
    )
    # An agent's report of its folder may lag, so a `cd` that seems to lead nowhere counts too.
    has_moved = new.folder != old.folder or (new.has_moved and not old.has_moved and is_explained)
    if has_moved and not (error.is_own_code() or re.search(_TEST_FOLDER, new.folder)):
        # A path that was wrong from one folder, or a `cd` that went astray, may never come again.
        paths = tuple(word for word in before[len(head) :] if "/" in word and not is_flag(word))
        correction = replace(correction, folder=old.folder, new_folder=new.folder, kept=paths)
        return replace(correction, is_explained=is_explained and not (paths or old.has_moved))
    return correction if (setup or dropped) and new.folder == old.folder else None


def _wrapper(comparison: Comparison) -> Correction | None:
    """Find words in front of the command that were taken away, or put there."""
    _, new, before, after, error = comparison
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


def _program(comparison: Comparison) -> Correction | None:
    """Find another program in the place of the one that failed."""
    old, new, before, after, error = comparison
    if before[0] == after[0]:
        return None
    arguments, complaints = before[1:], error.complaints
    start = len(after) - len(arguments)
    is_like, (old_role, new_role) = are_namesakes(before[0], after[0]), comparison.roles()
    # One checker cannot stand in for another, as one way of looking at a file can.
    has_role = (
        old_role == new_role != "check" or bool(old.upstream) or before[0][:3] == after[0][:3]
    )
    keeps_arguments = bool(operands_of(arguments)) and 0 < start <= 3 and after[start:] == arguments
    has_role = has_role or (
        old_role == new_role and head_of(before)[1:] == head_of(after)[1:] != ()
    )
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
    if keeps_arguments and (has_role or is_like) and not error.is_verdict():
        head = head_of(before)
        is_explained = is_like and error.is_something_missing()
        return Correction(head, (*after[:start], *head[1:]), is_explained=is_explained)
    return None
