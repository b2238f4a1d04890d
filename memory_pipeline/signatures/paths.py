"""Mask paths: nothing is kept of one that says where an error is, and the name of its subject."""

import re

from memory_pipeline.system.text import word_set

_URL = r"""\b(?!file:)[a-z][a-z+]{1,9}://(?:[^\s/@]*@)?([^\s/'"`)]*)([^\s?#'"`)]*)[^\s'"`)]*"""
_PATH = r"""(?x)
    (?P<before> \b(?:[Ii]n|from|at|on|of|by|under|parsing|decode|processing|compiling|executing)
        (?:\ (?:the\ )?(?:file|directory|folder))? :?\ + )?
    (?<![\w.@/\\~+-]) (?P<quote>['"`‘]?) (?:file://)?
    (?P<path> (?:[A-Z]:(?=[\\/]))?
        (?: [\w.@~+-]*+ (?:[/\\]++[\w.@~+%-]++)++ [/\\]?
          | [\w+-]++(?:\.[\w-]+)*\.[A-Za-z]\w{0,9}\b ) )
    (?P<line> ['"`’]? (?::\d+|\ \d+:\d+|\(\d+[,:)]|:\[\d+,|,?\ (?:on\ |at\ )?line\ \d+)
        [\d:,.\])-]* )?
"""
_ABOUT_A_FILE = (
    r"no such|not? (?:be )?found|exist|denied|(?:a|empty) directory|missing|no rule|enoent|eacces"
    r"|\b404\b|(?:not|n't|unable to|failed to|error) "
    r"(?:find|open|stat|read|load|locat|resolv|creat|access|writ|remov)"
)
_FILE_ENDINGS = word_set(
    """awk c cc cfg cjs cmake conf cpp crt cs css csv cxx dart db diff ex exs f f90 go gradle gz h
    hpp hs html ini jar java js json jsx key kt l less lock log lua md mjs mk ninja o patch pem php
    pl proto py rb rs scala scss sh sql sqlite swift tar tcl tf tgz toml ts tsx txt vue war whl xml
    y yaml yml zip"""
)
_IMPORTED_ENDINGS = "h", "hh", "hpp", "pm", "proto"
_SYSTEM_ROOTS = word_set("bin dev etc lib lib64 proc run sbin sys usr")
_WORK_ROOTS = word_set(
    """__w app build builds code data github home mnt opt private project repo root src srv tmp
    Users var work workspace workspaces"""
)


def mask_paths(message: str) -> str:
    if not re.search(r"[/\\]|\w\.\w", message):
        return message
    about_a_file = bool(re.search(_ABOUT_A_FILE, message.lower()))
    if "://" in message:
        # What was not found is told by a URL's path. Any other fault is its host's.
        message = re.sub(
            _URL, lambda url: url[1] + url[2].replace("/", " ") * about_a_file, message
        )
    return re.sub(_PATH, lambda path: _masked(path, about_a_file), message)


def _masked(found: re.Match[str], about_a_file: bool) -> str:
    path = found["path"].replace("\\", "/").rstrip("./")
    root, *rest = path.split("/")
    name = rest[-1] if rest else root
    ending = name.rpartition(".")[2] if "." in name else ""
    is_absolute = bool(rest) and (root in ("", "~") or root.endswith(":"))
    is_on_disk = is_absolute and (root or ending or len(rest) > 3 or rest[0] in _WORK_ROOTS)
    is_label = found.string.startswith(": ", found.end()) and not about_a_file
    if not (
        is_on_disk
        or (is_label and rest and ending)
        or ending in _FILE_ENDINGS
        or "line" in (found["line"] or "")
    ):
        # A dotted name, a host, a route, or what was imported.
        return found[0].replace(found["path"], name) if rest and ending else found[0]
    is_folder = not (ending or about_a_file or (is_absolute and rest[0] in _SYSTEM_ROOTS))
    # The same complaint about another file has the same fix, unless the file is what is lacking.
    is_any_file = ending in _FILE_ENDINGS and not about_a_file and (rest or not found["quote"])
    if found["line"] or found["before"] or is_label or is_folder or is_any_file:
        return ""
    if not is_absolute and re.search(r"(?i)module|import|require|resolve", found.string):
        return found["quote"] + path.lstrip("./")  # A module is named by its whole path.
    name = re.sub(r"[-_]\d{6,}(?=\.[a-z])", "", name)  # A build's number, or a date.
    return found["quote"] + (path if ending in _IMPORTED_ENDINGS and not is_absolute else name)
