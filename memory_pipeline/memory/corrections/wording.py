"""Put a correction into one sentence. It is made of the commands' words, never of their output."""

from msgspec.structs import replace

from memory_pipeline.domain.lessons import ANY, Correction
from memory_pipeline.memory.corrections.shapes import as_typed
from memory_pipeline.signatures.command_line_parser import is_assignment

_FOLDER_FLAGS = ("-C", "--cwd", "--dir", "--directory", "--prefix", "--project")


def in_words(correction: Correction) -> str:
    c, head = correction, as_typed(correction.head)
    if c.needs_absolute_path:
        return f"Give `{head}` an absolute path: the shell keeps its folder between commands"
    if c.mangled:
        return (
            f"Avoid `{c.mangled}` in the arguments of `{head}`: the shell passes it on as "
            f"`\\{c.mangled}`, which does not parse"
        )
    if c.unquoted:
        return f"Put single quotes around an argument of `{head}` that has `{c.unquoted}` in it"
    if c.new_folder:
        place = "the top of the repository" if c.new_folder == "." else f"`{c.new_folder}`"
        command = right_form(replace(c, kept=(ANY, *c.kept) if c.kept else ()))
        return f"Run `{command}` from {place}: `cd` there first"
    wrong, right = wrong_form(c), right_form(c)
    if not c.new_head:
        return f"`{c.head[0]}` is not available: run the command without `{head}`"
    if c.removed and not (c.added or c.setup) and c.head == c.new_head:
        move = "`cd` there first, and " if c.removed[0] in _FOLDER_FLAGS else ""
        return f"`{wrong}` fails: {move}drop `{as_typed(c.removed)}`"
    if len(c.head) > len(c.new_head) and c.head[-len(c.new_head) :] == c.new_head:
        wrapper = as_typed(c.head[: -len(c.new_head)])
        return f"`{wrong} {ANY}` fails: run `{right} {ANY}` without `{wrapper}`"
    return f"Use `{right}`, not `{wrong}`"


def wrong_form(correction: Correction) -> str:
    variables = [word for word in correction.removed if is_assignment(word)]
    arguments = [word for word in correction.removed if word not in variables]
    return as_typed([*variables, *correction.head, *correction.kept, *arguments])


def right_form(correction: Correction) -> str:
    commands = [text for text in correction.setup if not is_assignment(text)]
    variables = [text for text in correction.setup if is_assignment(text)]
    words = [*correction.new_head, *correction.kept]
    place = correction.place or len(words)
    words[place:place] = correction.added
    return " && ".join([*commands, " ".join([*variables, as_typed(words)])])
