"""`mem mine`: group transcripts by project, and learn from them as the hook would have."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from memory_pipeline.config.locations import find_home, named_project, working_directory
from memory_pipeline.config.projects.names import GLOBAL, to_project_name
from memory_pipeline.config.projects.registry import ProjectRegistry
from memory_pipeline.config.settings import Settings, load_settings
from memory_pipeline.domain.errors import AccessError, AuthenticationError, InputError
from memory_pipeline.integrations.histories.discovery import find_history_files, read_transcripts
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.histories.replay import HistoryReplay, HistoryStep
from memory_pipeline.integrations.histories.transcript import (
    HistoryTranscript,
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
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.sources.note_validation import Note
from memory_pipeline.system import progress
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.text import clean, stored_path

_WORKTREES = re.compile(r"/\.(?:claude/)?worktrees/")


_MAX_MESSAGE_LENGTH = 20_000
_TOP_LESSON_COUNT = 5
_ONE_PROJECT_SHARE = 0.9  # A share of conversations. Below 1, since clones may be named apart.


@dataclass
class Mined:
    """The result of mining. `lessons` and `evidence` count only what is new; the rest count all."""

    transcripts: int = 0
    failures: int = 0
    repeats: int = 0
    lessons: int = 0
    evidence: int = 0
    top: list[ListedLesson] = field(default_factory=list)
    """The lessons of the mined projects whose errors occurred most often."""
    projects: list[str] = field(default_factory=list)
    vanished: dict[str, str] = field(default_factory=dict)
    """The deleted folders, each with the project that was named after it."""
    skipped: list[FileProblem] = field(default_factory=list)
    warnings: list[FileProblem] = field(default_factory=list)
    degraded: list[str] = field(default_factory=list)


def mine(paths: Iterable[str], project: str | None, *, adopt: bool = True) -> Mined:
    """Learn lessons from history files, into `project` or else each command's folder's project.

    With `adopt`, a single project's history from another machine goes to the current project.
    """
    home, mined = find_home(), Mined()
    settings = load_settings(home)
    resolver = ProjectResolver(home, settings, project)
    histories = _by_project(_read(paths, mined), resolver, settings.capture_ignore)
    if adopt and not resolver.has_known_folder and _is_one_project(histories):
        current = resolver.project_of(here := working_directory() or Path.home(), here)
        steps = [step for history in histories.values() for step in history.steps]
        messages = [note for history in histories.values() for note in history.messages]
        histories, resolver.vanished = {current: _ProjectHistory(steps, messages)}, {}
    gone = resolver.vanished.items()
    mined.vanished = {clean(folder): name for folder, name in gone if name in histories}
    if histories:
        consume_spool(home)  # So that the hook's actions are recognised.
    for name, history in sorted(histories.items()):
        try:
            with ExitStack() as opened:
                stores = [opened.enter_context(closing(store)) for store in open_stores(home, name)]
                _learn(stores, history, mined)
        except AccessError as refusal:
            if isinstance(refusal, AuthenticationError) or len(histories) == 1:
                raise
            reason = f"is refused: {refusal}".strip(".")
            mined.skipped.append(FileProblem(f"project {name}", reason))
    best_by_fix: dict[str, ListedLesson] = {}
    for lesson in sorted(mined.top, key=lambda lesson: -lesson.seen):
        best_by_fix.setdefault(lesson.fix, lesson)
    mined.top = list(best_by_fix.values())[:_TOP_LESSON_COUNT]
    return mined


class ProjectResolver:
    """Finds the project of a mined command or edit from its folder, even if that was deleted."""

    def __init__(self, home: Path, settings: Settings, project: str | None) -> None:
        self._named, self._settings = named_project(project), settings
        self._registry = ProjectRegistry(home)
        self.has_known_folder = bool(self._named)
        self.project_of = cache(self._find)
        self.vanished: dict[str, str] = {}
        """The deleted folders that were not known repositories, each with its project."""

    def _find(self, folder: Path, start: Path) -> str:
        """Return the project of work done in `folder`, by a conversation that began in `start`."""
        if self._named:
            return self._named
        if os.path.isdir(folder):
            return self._project_at(folder)
        if project := self._registry.former_project_of(folder):
            self.has_known_folder = True
            return project
        missing = [path for path in (folder, *folder.parents) if not os.path.isdir(path)]
        repository = enclosing_repository(missing[-1].parent)
        # A repository of dotfiles encloses every folder that was ever deleted from the home.
        home = Path.home().resolve()
        if repository and repository.top != home:
            return self._project_at(repository.top)
        is_part_of_start = start in folder.parents and not home.is_relative_to(start)
        if is_part_of_start or (folder != start and not os.path.isdir(start)):
            return self.project_of(start, start)
        name = to_project_name(Path(_WORKTREES.split(str(folder))[0]).name)
        self.vanished[str(folder)] = "unknown" if name.lower() in ("", GLOBAL) else name
        return self.vanished[str(folder)]

    def _project_at(self, folder: Path) -> str:
        self.has_known_folder = True
        if self._settings.url:
            # Imported late: only a team server's client needs the HTTP library.
            from memory_pipeline.remote.project_names import agree_on_names

            agree_on_names(self._registry.home, self._settings, self._registry.project_of(folder))
        return self._registry.project_of(folder)


@dataclass
class _ProjectHistory:
    steps: list[HistoryStep] = field(default_factory=list)
    messages: list[Note] = field(default_factory=list)

    def conversations(self) -> set[str]:
        return {step.source for step in self.steps} | {note.source for note in self.messages}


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
    real_paths = list(dict.fromkeys(map(os.path.realpath, files)))
    for path in progress.tracked("Reading histories", real_paths):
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
    transcripts: Iterable[HistoryTranscript], resolver: ProjectResolver, ignore: Sequence[str]
) -> dict[str, _ProjectHistory]:
    """Group commands, edits and messages by project, dropping unneeded output to save memory."""

    @cache
    def real(folder: str) -> Path:
        return Path(os.path.realpath(stored_path(folder)))

    secrets_in = cache(lambda folder: known_secrets([real(folder)]))
    histories: defaultdict[str, _ProjectHistory] = defaultdict(_ProjectHistory)
    for transcript in transcripts:
        start, source = real(absolute_folder(transcript.folder)), f"transcript:{transcript.name}"
        sanitized = (sanitize_action(action, ignore) for action in transcript.actions)
        for action in filter(None, sanitized):
            project = resolver.project_of(action_folder(action), start)
            histories[project].steps.append(HistoryStep(source, action))
        for cwd, speaker, text in transcript.messages:
            history = histories[resolver.project_of(real(cwd), start)]
            masked = mask_spans(text, secrets_in(cwd)(text)).text
            if kept := strip_marked_lines(clean(masked[:_MAX_MESSAGE_LENGTH])).strip():
                history.messages.append(Note(kept, "", source, "L0", ["transcript", speaker], {}))
    return {
        project: history
        for project, history in histories.items()
        if history.messages or any(step.action.command for step in history.steps)
    }


def _is_one_project(histories: Mapping[str, _ProjectHistory]) -> bool:
    counts = [len(history.conversations()) for history in histories.values()]
    return bool(counts) and max(counts) >= _ONE_PROJECT_SHARE * sum(counts)


def _learn(stores: Sequence[Store], history: _ProjectHistory, mined: Mined) -> None:
    project = stores[0].project
    sync_lessons(stores)
    before, replay = _count_lessons(stores[0]), HistoryReplay(stores)
    with masking(load_blocklist(stores[0])):
        replay.play(history.steps)
    evidence = [*history.messages, *replay.failures]
    added = memory_from_stores(stores).add_many(note._asdict() for note in evidence)
    sync_lessons(stores, only_pending=True)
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
