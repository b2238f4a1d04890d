"""Write lessons to the log: teach, edit and retire them, and record outcomes and sightings."""

from msgspec.structs import replace

from memory_pipeline.domain import events as e
from memory_pipeline.domain.errors import ConflictError, InputError, UnknownIdError
from memory_pipeline.domain.lesson_confidence import SignedLesson, Standing
from memory_pipeline.domain.lessons import LESSON, Lesson, Outcome, Sighting, lesson_id
from memory_pipeline.domain.records import ID_LENGTH, Chunk, Document, record_id, sha256
from memory_pipeline.index import Index
from memory_pipeline.memory.lessons.classification.classifier import analyze_lesson, rules_of
from memory_pipeline.memory.lessons.formatting import HISTORY_LABEL
from memory_pipeline.memory.lessons.index_access import writing_lessons
from memory_pipeline.memory.lessons.results import Taught
from memory_pipeline.memory.lessons.summaries import refresh_summaries
from memory_pipeline.memory.purge.tombstones import without_purged
from memory_pipeline.memory.store import Store
from memory_pipeline.redaction import masking, redact
from memory_pipeline.redaction.environment_secrets import known_secrets
from memory_pipeline.signatures.failure import (
    Failure,
    nothing_to_sign_error,
    signature_of,
    summary_of,
)
from memory_pipeline.system.text import clean

MAX_FIX = 20_000
_MAX_TITLE = 100

_VAGUE = "The output names nothing that sets it apart, so this lesson will match by family at best."


def teach(store: Store, text: str, fix: str, tool: str | None, *, by_agent: bool = False) -> Taught:
    """Store a fix for an error's output. Teaching the same fix for it again adds nothing."""
    fix = parse_fix(fix)
    if not any(map(str.isalnum, text)):
        raise nothing_to_sign_error()
    from memory_pipeline.memory.purge.blocklist_filter import (
        masked_lesson,  # Loads the source parsers.
    )

    with writing_lessons(store) as index:
        failure = Failure(text, rules_of(index))
        evidence, fix = masked_lesson(store, index.catalog, failure.evidence(), fix)
        id = lesson_id(evidence, fix)
        lesson = Lesson(id, evidence, fix, failure.tool(tool), is_from_agent=by_agent)
        causes, grading = analyze_lesson(lesson, rules_of(index))
        known = _with_same_words(index, lesson, {cause.key for cause in causes})
        if known and not by_agent and _is_overruled_by_teaching(index, known):
            # The id includes the log's position, so that a fix can be retaught more than once.
            id = lesson_id(lesson.id, index.position().chain)
            lesson = replace(lesson, id=id, correction=known.grading.correction)
            add_lesson(store, index, lesson, supersedes=known.lesson.id)
            for sighting in known.standing.sightings:
                record_sighting(store, index, replace(sighting, lesson=lesson.id))
        else:
            add_lesson(store, index, lesson := known.lesson if known else lesson)
        state = index.catalog.hidden(lesson.id) if index.lessons.get(lesson.id) else "purged"
    warnings = [_VAGUE] if all(cause.vague for cause in causes) else []
    if state:
        warnings.append(f"This lesson was {state}. `mem forget {lesson.id} --undo` brings it back.")
    elif grading.harm:
        warning = f"This fix {grading.harm}, so it is not advised unless a person teaches it."
        warnings.append(warning)
    return Taught(lesson.id, signature_of(causes), summary_of(causes), state or "live", warnings)


def replace_fix(store: Store, id: str, fix: str, *, keep_changes: bool) -> str:
    """Supersede a lesson with one that has another fix and no outcomes yet. Return the new id.

    With `keep_changes`, the new lesson keeps the old one's commands and diff.
    """
    fix = parse_fix(fix)
    with writing_lessons(store) as index:
        old = _live(index, id)
        new = replace(old, fix=fix, is_from_agent=False)
        if not keep_changes:
            new = replace(new, commands=(), files=(), diff="", command="", runs=())
            new = replace(new, correction=None, needs=())
        if new == old:
            raise InputError("That is the fix as it stands. Change it, or leave it.")
        # The id includes the log's position, so that an undone edit can be made again.
        new = replace(new, id=lesson_id(id, fix, index.position().chain))
        add_lesson(store, index, new, supersedes=id)
        refresh_summaries(store, index, old.tool)
    return new.id


def retire(store: Store, id: str) -> None:
    """Withdraw a lesson, so that it is no longer advised."""
    with writing_lessons(store) as index:
        lesson = _live(index, id)
        store.commit(index, [e.LessonRetired(id)])
        refresh_summaries(store, index, lesson.tool)


def parse_fix(fix: object) -> str:
    """Validate the text of a fix, and return it cleaned and redacted."""
    if not isinstance(fix, str) or not clean(fix).strip():
        raise InputError("The fix is empty. Say what made the error go away.")
    if len(fix) > MAX_FIX:
        raise InputError(f"A fix may have {MAX_FIX:,} characters; this one has {len(fix):,}.")
    with masking(known_secrets()):
        return redact(clean(fix).strip()).text


def add_lesson(store: Store, index: Index, lesson: Lesson, supersedes: str | None = None) -> None:
    """Store a lesson unless it exists, with the document by which it is searched and forgotten."""
    if index.lessons.get(lesson.id):
        return
    causes, grading = analyze_lesson(lesson, rules_of(index))
    summary = summary_of(causes)
    text = f"Error: {summary}\n{HISTORY_LABEL if grading.kind == 'work' else 'Fix'}: {lesson.fix}"
    chunk = Chunk(record_id(text), (summary[:_MAX_TITLE],), (1, text.count("\n") + 1))
    name, digest = LESSON + lesson.id, lesson.id + sha256(text)[ID_LENGTH:]
    tags = ("lesson", *filter(None, [lesson.tool]))
    document = Document(name, name, digest, "L1", tags, {}, (chunk,))
    if not without_purged(document, index.catalog):
        return
    events: list[e.Event] = [e.TextStored(chunk.id, text), e.DocumentLearned(document)]
    events.append(e.LessonLearned(replace(lesson, author=store.caller.name)))
    if supersedes and index.lessons.get(supersedes):
        events.append(e.RecordSuperseded(supersedes, lesson.id))
    store.commit(index, events)


def record_outcome(store: Store, index: Index, outcome: Outcome) -> None:
    """Record once whether a lesson's fix worked, and retire the lesson if it keeps failing."""
    known = index.lessons.get(outcome.lesson)
    if not known or index.catalog.hidden(outcome.lesson) == "purged":
        return
    if known.standing.has(outcome):
        return
    events: list[e.Event] = [e.OutcomeRecorded(outcome)]
    if known.standing.after(outcome).keeps_failing and not index.catalog.hidden(outcome.lesson):
        events.append(e.LessonRetired(outcome.lesson))
    store.commit(index, events)
    refresh_summaries(store, index, known.lesson.tool)


def record_sighting(store: Store, index: Index, sighting: Sighting) -> None:
    """Record that a lesson's error recurred or its wrong form passed, unless that is known."""
    known = index.lessons.get(sighting.lesson)
    if known and not index.catalog.hidden(sighting.lesson) and known.standing.is_news(sighting):
        store.commit(index, [e.MistakeSighted(sighting)])
        refresh_summaries(store, index, known.lesson.tool)


def inherit_history(store: Store, index: Index, id: str, earlier: Standing) -> None:
    """Copy an earlier lesson's successes, failures, recurrences and promotion to its successor."""
    old = earlier.lesson
    for outcome in (Outcome(id, True, old.runs[-1], old.command, old.time), *earlier.outcomes):
        record_outcome(store, index, replace(outcome, lesson=id))
    for sighting in earlier.sightings:
        record_sighting(store, index, replace(sighting, lesson=id))
    if earlier.is_promoted and index.lessons.get(id):
        store.commit(index, [e.LessonPromoted(id, True)])


def _with_same_words(index: Index, lesson: Lesson, keys: set[str]) -> SignedLesson | None:
    """Return the stored lesson with the same causes and fix, preferring a live one, or `None`."""
    rivals = index.lessons.with_cause_keys(sorted(keys), hidden=True)
    same_error = (rival for rival in rivals if rival.keys() == keys)
    same = [rival for rival in same_error if lesson.fix in (rival.lesson.fix, rival.grading.fix)]
    return min(same, key=lambda rival: bool(index.catalog.hidden(rival.lesson.id)), default=None)


def _is_overruled_by_teaching(index: Index, known: SignedLesson) -> bool:
    """Return whether teaching a lesson again replaces the stored one.

    It does if the stored one is retired, or if it is live but is never shown as advice or was
    written by an agent.
    """
    state = index.catalog.hidden(known.lesson.id)
    is_doubted = not known.is_advice or known.lesson.is_from_agent
    return state == "retired" or (state is None and is_doubted)


def _live(index: Index, id: str) -> Lesson:
    if not (found := index.lessons.get(id)):
        raise UnknownIdError(f"There is no lesson {id!r:.80}.")
    if state := index.catalog.hidden(id):
        raise ConflictError(f"This lesson has been {state} meanwhile, so nothing was changed.")
    return found.lesson
