"""Name an error in a few words that cannot be taken for an instruction.

An output is untrusted, and a brief is read as advice. So only the usual words of errors are kept,
with at most two short names.
"""

import re

from memory_pipeline.system.text import word_set

_WORDS = word_set(
    """a absent access address already an and are argument assertion at attribute authentication bad
    be been behind binary branch broken build can can't cannot changed code column command compile
    conflict connect connection could couldn't daemon database date declared defined denied
    dependencies dependency deprecated directory does doesn't empty error exist exists expected
    expired exports failed failure fast fetch file files find first flag for formatted formatter
    formatting forward found from function has have host illegal import imports in incompatible
    installed invalid is isn't issues key library load locate lock locked lockfile match memory
    migration migrations mismatch missing mode module named needed needs no non not of old on open
    opened option out outdated package pending permission permitted port printed reached reference
    reformat reformatted refused rejected relation remote repository required resolve resolved
    running schema script server set sorted space stale style such supported symbol syntax table
    taken target the timed timeout to too type unable unauthorized unavailable undefined unexpected
    unknown unrecognized unsorted unsupported updates variable version was were would"""
)
_FILLERS = word_set("a an and are at be for from in is of on the to was were would")
_CODE = r"[A-Z]\w{1,24}(?:Error|Exception)|(?:E|ERR_|TS)[A-Z\d_]{3,22}"
_NAME = _CODE + r"""|(['"`])[\w@./:-]{1,24}\1|[\w-]{1,12}\.[a-z]{1,4}|--?[a-z][a-z-]{0,18}"""
_MAX_NAMES, _MAX_WORDS = 2, 8


def gist_of(summary: str) -> str:
    """Return the longest stretch of an error's summary that has only such words and names."""
    stretches: list[list[str]] = [[]]
    for word in summary.replace("in use", "taken").split()[:60]:
        bare = word.strip(".,:;!()[]")
        names = sum(kept.lower() not in _WORDS for kept in stretches[-1])
        is_name = names < _MAX_NAMES and re.fullmatch(_NAME, bare)
        if is_name or all(part in _WORDS for part in bare.lower().split("-")):
            stretches[-1].append(bare.replace("`", "'"))
        else:
            stretches.append([])
        if word.endswith((";", ".")):
            stretches.append([])
    telling = (stretch for stretch in stretches if any(map(_is_telling, stretch)))
    words = max(telling, key=lambda stretch: len("".join(stretch)), default=[])[:_MAX_WORDS]
    while words and words[-1].lower() in _FILLERS:
        words.pop()
    has_name = any(word.lower() not in _WORDS for word in words)
    is_whole = " ".join(words).lower() in re.split(r"\s*[:;()\[\]]\s*", summary.lower().rstrip("."))
    return " ".join(words) if has_name or is_whole or len(words) > 2 else ""


def _is_telling(word: str) -> bool:
    """Whether a word speaks of an error, as a name alone does not."""
    return word.lower() in _WORDS - _FILLERS or bool(re.fullmatch(_CODE, word))
