"""Mark what an archive brings as its sender's, before it is imported.

An archive is its sender's word alone: it can name any repository, and hold any Skill.
"""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

import msgspec

from memory_pipeline.memory.store import Store
from memory_pipeline.memory.streams import SKILLS, stream
from memory_pipeline.memory.transfer.archive import Archive
from memory_pipeline.skills.token_marks import Reach, TokenMarks


def mark_contents(store: Store, content: bytes) -> None:
    if not (reach := Reach.of(store.caller)):
        return
    (archive := Archive(BytesIO(content))).check()
    skills, runs = (TokenMarks(store.home, store.project, kind) for kind in ("skills", "runs"))
    for id in set(_new_skills(store, archive)):
        skills.add(id, reach)
    for name in archive.runs():
        ours, end = list(stream(store, name).read()), archive.manifest.streams[name]
        is_left_alone = ours and (not ours[0].amended or ours[-1].position == end)
        if not is_left_alone:
            runs.add(name, reach)


def _new_skills(store: Store, archive: Archive) -> Iterator[str]:
    known = {(entry.digest, entry.data) for entry in stream(store, SKILLS).read()}
    for entry in archive.entries(SKILLS):
        if entry.type == "SkillSaved" and (entry.digest, entry.data) not in known:
            with suppress(KeyError, TypeError):  # Such an event is no Skill to anything else.
                yield str(msgspec.json.decode(entry.data)["skill"]["id"])
