"""`mem mine`: replay transcripts in order, as if the hook had been there all along."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from memory_pipeline.config.locations import find_home, working_directory
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import AccessError, AuthenticationError, InputError
from memory_pipeline.integrations.histories.discovery import find_history_files, read_transcripts
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.histories.project_resolver import ProjectResolver
from memory_pipeline.integrations.histories.replay import HistoryReplay, HistoryStep
from memory_pipeline.integrations.histories.transcript import (
    HistoryTranscript,
    TranscriptMessage,
    absolute_folder,
)
from memory_pipeline.memory.capture.agent_actions import action_folder, sanitize_action
from memory_pipeline.memory.capture.spool_consumer import consume_spool
from memory_pipeline.memory.facade import memory_from_stores, sync_lessons
from memory_pipeline.memory.lessons.formatting import strip_marked_lines
from memory_pipeline.memory.lessons.listing import list_lessons
from memory_pipeline.memory.lessons.results import ListedLesson
from memory_pipeline.memory.purge.tombstones import load_blocklist
from memory_pipeline.memory.results import FileProblem
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.store_factory import open_stores
from memory_pipeline.redaction import mask_spans, masking
from memory_pipeline.redaction.environment_secrets import KnownSecrets, known_secrets
from memory_pipeline.sources.note_validation import Note
from memory_pipeline.system import progress
from memory_pipeline.system.text import clean, stored_path

_LONGEST_MESSAGE = 20_000
_TOP = 5
_ONE_PROJECT_SHARE = 0.9  # Of the conversations. A few clones have names of their own.


@dataclass
class Mined:
    """`failures` and `repeats` count all that was read; `lessons` and `evidence` what is new."""

    transcripts: int = 0
    failures: int = 0
    repeats: int = 0
    lessons: int = 0
    evidence: int = 0
    top: list[ListedLesson] = field(default_factory=list)
    """The advice of these projects whose errors came most often."""
    projects: list[str] = field(default_factory=list)
    vanished: dict[str, str] = field(default_factory=dict)
    """The folders that are gone, each with the project that was named after it."""
    skipped: list[FileProblem] = field(default_factory=list)
    warnings: list[FileProblem] = field(default_factory=list)
    degraded: list[str] = field(default_factory=list)


@dataclass
class _Share:
    """What the histories hold for one project."""

    steps: list[HistoryStep] = field(default_factory=list)
    messages: list[Note] = field(default_factory=list)

    def conversations(self) -> set[str]:
        return {step.source for step in self.steps} | {note.source for note in self.messages}

    def can_teach(self) -> bool:
        return bool(self.messages) or any(step.action.command for step in self.steps)


def mine(paths: Iterable[str], project: str | None, *, adopt: bool = True) -> Mined:
    """Learn from histories. Each step goes to the named project, or else to that of its folder.

    With `adopt`, one project's history from another machine goes to the current project.
    """
    home, mined = find_home(), Mined()
    settings = load_settings(home)
    placement = ProjectResolver(home, settings, project)
    shares = _by_project(_read(paths, mined), placement, settings.capture_ignore)
    if adopt and not placement.has_known_folder and _is_one_project(shares):
        current = placement.project_of(here := working_directory() or Path.home(), here)
        shares, placement.vanished = {current: _joined(shares.values())}, {}
    gone = placement.vanished.items()
    mined.vanished = {clean(folder): name for folder, name in gone if name in shares}
    if shares:
        consume_spool(home)  # What hooks have seen must be on record, to be recognised.
    for name, share in sorted(shares.items()):
        try:
            with ExitStack() as opened:
                stores = [opened.enter_context(closing(each)) for each in open_stores(home, name)]
                _learn(stores, share, mined)
        except AccessError as refusal:
            if isinstance(refusal, AuthenticationError) or len(shares) == 1:
                raise
            mined.skipped.append(
                FileProblem(f"project {name}", f"is refused: {refusal}".strip("."))
            )
    mined.top = _without_repeats(sorted(mined.top, key=lambda lesson: -lesson.seen))[:_TOP]
    return mined


def _read(paths: Iterable[str], mined: Mined) -> Iterator[HistoryTranscript]:
    def skip(path: object, reason: str) -> None:
        mined.skipped.append(FileProblem(clean(str(path)), reason))

    def skip_folder(error: OSError) -> None:
        skip(error.filename, f"cannot be read: {error.strerror}")

    files: list[Path] = []
    for path in map(os.path.expanduser, paths):
        if not os.path.exists(path):
            raise InputError(f"There is no file or folder {path!r}.")
        files += find_history_files(Path(path), skip_folder)
    for path in progress.tracked(
        "Reading histories", [*dict.fromkeys(map(os.path.realpath, files))]
    ):
        file, before = HistoryFile(Path(path)), mined.transcripts
        try:
            for transcript in read_transcripts(file) if os.path.isfile(path) else ():
                if transcript.messages or transcript.actions:
                    mined.transcripts += 1
                    yield transcript
        except OSError as error:
            skip(path, f"cannot be read: {error.strerror or error}")
            continue
        if mined.transcripts == before:
            damage = f" ({'; '.join(file.damage)})" if file.damage else ""
            skip(path, f"has no conversation in it{damage}")
        else:
            mined.warnings += [FileProblem(clean(path), reason) for reason in file.damage]


def _by_project(
    transcripts: Iterable[HistoryTranscript], placement: ProjectResolver, ignore: Sequence[str]
) -> dict[str, _Share]:
    """Steps are screened as they are read, so that the outputs which do not matter are not held."""

    @cache
    def real(folder: str) -> Path:
        return Path(os.path.realpath(stored_path(folder)))

    secrets_in = cache(lambda folder: known_secrets([real(folder)]))
    shares: defaultdict[str, _Share] = defaultdict(_Share)
    for transcript in transcripts:
        start, source = real(absolute_folder(transcript.folder)), f"transcript:{transcript.name}"
        for action in filter(
            None, (sanitize_action(action, ignore) for action in transcript.actions)
        ):
            project = placement.project_of(action_folder(action), start)
            shares[project].steps.append(HistoryStep(source, action))
        for said in transcript.messages:
            messages = _message(source, said, secrets_in(said.cwd))
            shares[placement.project_of(real(said.cwd), start)].messages += messages
    return {project: share for project, share in shares.items() if share.can_teach()}


def _is_one_project(shares: Mapping[str, _Share]) -> bool:
    counts = [len(share.conversations()) for share in shares.values()]
    return bool(counts) and max(counts) >= _ONE_PROJECT_SHARE * sum(counts)


def _joined(shares: Iterable[_Share]) -> _Share:
    whole = _Share()
    for share in shares:
        whole.steps += share.steps
        whole.messages += share.messages
    return whole


def _message(source: str, said: TranscriptMessage, secrets: KnownSecrets) -> list[Note]:
    masked = mask_spans(said.text, secrets(said.text)).text
    text = strip_marked_lines(clean(masked[:_LONGEST_MESSAGE])).strip()
    return [Note(text, "", source, "L0", ["transcript", said.speaker], {})] if text else []


def _learn(stores: Sequence[Store], share: _Share, mined: Mined) -> None:
    project = stores[0].project
    sync_lessons(stores)
    before, replay = _count_lessons(stores[0]), HistoryReplay(stores)
    with masking(load_blocklist(stores[0])):
        replay.play(share.steps)
    evidence = [*share.messages, *replay.failures]
    added = memory_from_stores(stores).add_many(note._asdict() for note in evidence)
    sync_lessons(stores, only_news=True)
    advice = list_lessons(stores, None, None, everything=False).lessons
    mined.projects.append(project)
    mined.failures += len(replay.failures)
    mined.repeats += replay.repeats
    mined.lessons += _count_lessons(stores[0]) - before
    mined.evidence += sum(note.created for note in added)
    mined.top += [lesson for lesson in advice if lesson.project == project]
    mined.degraded = added[0].degraded if added else mined.degraded


def _count_lessons(store: Store) -> int:
    with store.reading() as index:
        return sum(1 for _ in index.lessons.all())


def _without_repeats(lessons: Iterable[ListedLesson]) -> list[ListedLesson]:
    """Keep the first lesson with each fix."""
    first: dict[str, ListedLesson] = {}
    for lesson in lessons:
        first.setdefault(lesson.fix, lesson)
    return list(first.values())
