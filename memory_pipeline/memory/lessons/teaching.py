"""Write lessons and their outcomes to the log."""

from msgspec.structs import replace

from memory_pipeline.errors import InputError
from memory_pipeline.index import Index
from memory_pipeline.memory.lessons.results import Taught
from memory_pipeline.memory.lessons.signing import causes_of, rules_of, writing_lessons
from memory_pipeline.memory.lessons.synthesis import refresh_summaries
from memory_pipeline.memory.purging.tombstones import less_purged
from memory_pipeline.memory.store import Store
from memory_pipeline.records import events as e
from memory_pipeline.records.knowledge import ID_LENGTH, Chunk, Document, record_id, sha256
from memory_pipeline.records.lessons import LESSON, Lesson, Outcome, Signed
from memory_pipeline.records.text import clean
from memory_pipeline.redaction import redact
from memory_pipeline.signatures import Failure, nothing_to_sign, signature_of, summary_of

MAX_FIX = 20_000

_VAGUE = "The output names nothing that sets it apart, so this lesson will match by family at best."


def teach(store: Store, text: str, fix: str, tool: str | None) -> Taught:
    """Store a fix for an output. To teach the same fix for the same error again adds nothing."""
    fix = parse_fix(fix)
    if not any(map(str.isalnum, text)):
        raise nothing_to_sign()
    with writing_lessons(store) as index:
        rules = rules_of(index)
        failure = Failure(text, rules)
        evidence = failure.evidence()
        lesson = Lesson(lesson_id(evidence, fix), evidence, fix, failure.tool(tool))
        causes = causes_of(lesson, rules)
        known = next((one.lesson for one in rivals(index, lesson) if one.lesson.fix == fix), lesson)
        add_lesson(store, index, known)
        id = known.id
        state = index.catalog.hidden(id) if index.lessons.get(id) else "purged"
    warnings = [_VAGUE] if all(cause.vague for cause in causes) else []
    if state:
        warnings.append(f"This lesson was {state}. `mem forget {id} --undo` brings it back.")
    return Taught(id, signature_of(causes), summary_of(causes), state or "live", warnings)


def parse_fix(fix: object) -> str:
    if not isinstance(fix, str) or not clean(fix).strip():
        raise InputError("The fix is empty. Say what made the error go away.")
    if len(fix) > MAX_FIX:
        raise InputError(f"A fix may have {MAX_FIX:,} characters; this one has {len(fix):,}.")
    return redact(clean(fix).strip()).text


def lesson_id(*parts: str) -> str:
    return sha256("\0".join([LESSON, *parts]))[:ID_LENGTH]


def rivals(index: Index, lesson: Lesson) -> list[Signed]:
    """The lessons with the same causes, also those that were withdrawn."""
    keys = {cause.key for cause in causes_of(lesson, rules_of(index))}
    return [one for one in index.lessons.within(sorted(keys), hidden=True) if one.keys() == keys]


def add_lesson(store: Store, index: Index, lesson: Lesson, supersedes: str | None = None) -> None:
    """Store a lesson once, with a document by which it is searched, shown and forgotten."""
    if index.lessons.get(lesson.id):
        return
    summary = summary_of(causes_of(lesson, rules_of(index)))
    text = f"Error: {summary}\nFix: {lesson.fix}"
    chunk = Chunk(record_id(text), (f"{lesson.tool or 'A'} failure",), (1, text.count("\n") + 1))
    name, digest = LESSON + lesson.id, lesson.id + sha256(text)[ID_LENGTH:]
    tags = ("lesson", *filter(None, [lesson.tool]))
    document = Document(name, name, digest, "L1", tags, {}, (chunk,))
    if not less_purged(document, index.catalog):
        return
    events: list[e.Event] = [e.TextStored(chunk.id, text), e.DocumentLearned(document)]
    events.append(e.LessonLearned(replace(lesson, author=store.caller.name)))
    if supersedes and index.lessons.get(supersedes):
        events.append(e.RecordSuperseded(supersedes, lesson.id))
    store.commit(index, events)


def record_outcome(store: Store, index: Index, outcome: Outcome) -> None:
    """Count an outcome once, and retire a fix that keeps failing."""
    known = index.lessons.get(outcome.lesson)
    if not known or index.catalog.hidden(outcome.lesson) == "purged":
        return
    if any(one.run == outcome.run for one in known.standing.outcomes):
        return
    events: list[e.Event] = [e.OutcomeRecorded(outcome)]
    if known.standing.after(outcome).keeps_failing and not index.catalog.hidden(outcome.lesson):
        events.append(e.LessonRetired(outcome.lesson))
    store.commit(index, events)
    refresh_summaries(store, index, known.lesson.tool)
