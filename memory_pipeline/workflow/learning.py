"""Teach memory what an attempt showed. Doing so twice adds nothing."""

from collections.abc import Iterator

from memory_pipeline.files import write_whole
from memory_pipeline.locations import project_root
from memory_pipeline.memory.capture.commits import Failed, learn_commits, run_id
from memory_pipeline.memory.facade import exchange_lessons, memory_over
from memory_pipeline.memory.lessons.signing import writing_lessons
from memory_pipeline.memory.lessons.teaching import record_outcome
from memory_pipeline.records.calls import CallAnswered
from memory_pipeline.records.lessons import Outcome
from memory_pipeline.redaction import redact
from memory_pipeline.workflow import policy
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.events import AttemptLearned, Carried
from memory_pipeline.workflow.state import Attempt, StepState

_NOTE = 1500


def learn_the_registry(engine: Engine) -> None:
    """A project's first run teaches it how Poimen is best used."""
    mark = engine.run.log.folder.parent / "registry-learned"
    with engine.recall.softly():
        if engine.recall.stores and not mark.exists():
            memory_over(engine.recall.stores).learn(project_root() / "data/skills.yaml")
            write_whole(mark, b"", durable=False)


def learn_from(engine: Engine, step: StepState) -> None:
    attempt, outcomes, learned = step.attempt, {}, []
    if engine.recall.stores:
        with engine.recall.softly():
            outcomes = dict(_feed_back(engine, attempt))
            learned = list(_learn_fixes(engine, attempt)) if step.stage == "review" else []
            exchange_lessons(engine.recall.stores, only_news=True)
        with engine.recall.softly():
            _write_note(engine, step)
    worked = tuple(id for id, has_worked in outcomes.items() if has_worked)
    failed = tuple(id for id, has_worked in outcomes.items() if not has_worked)
    engine.record(AttemptLearned(step.step.id, tuple(learned), worked, failed))


def _feed_back(engine: Engine, attempt: Attempt) -> Iterator[tuple[str, bool]]:
    """A lesson whose error was there has failed if it still is, and has worked on an approval.

    Of any other lesson, the attempt says nothing.
    """
    if not (attempt.brief and attempt.verified and attempt.judged):
        return
    blobs, commit = engine.run.blobs, attempt.verified.commit
    failures = [one for one in attempt.verified.results if not one.passed]
    remaining = {
        fix.id
        for one in failures
        for fix in engine.recall.fixes(blobs.text(one.evidence or one.log))
    }
    calls = engine.state.calls_of(attempt.agents)
    # What the loop handed over with a failing command, the capture of its next run has counted.
    counted = {id for one in calls if isinstance(one, CallAnswered) for id in one.lessons}
    for lesson in attempt.brief.lessons:
        has_failed = lesson.id in remaining and commit != attempt.started.base
        if lesson.command and (has_failed or attempt.judged.verdict == "approve"):
            if lesson.id not in counted:
                _count(engine, lesson, commit, worked=not has_failed)
            yield lesson.id, not has_failed


def _count(engine: Engine, lesson: Carried, commit: str, *, worked: bool) -> None:
    command = lesson.command
    for store in (store for store in engine.recall.stores if store.project == lesson.project):
        with writing_lessons(store) as index:
            outcome = Outcome(lesson.id, worked, run_id(commit, command), redact(command).text)
            record_outcome(store, index, outcome)


def _learn_fixes(engine: Engine, attempt: Attempt) -> Iterator[str]:
    """Only from an approved change: one that merely passes may have got there by cheating."""
    by_command: dict[str, list[Failed]] = {}
    for one in attempt.brief.failures if attempt.brief else ():
        if one.evidence and one.status:
            output = engine.run.blobs.text(one.evidence)
            by_command.setdefault(one.name, []).append(Failed(one.commit, one.status, output))
    stores, passed, since = engine.recall.stores, str(attempt.candidate), attempt.started.time
    for command, failures in by_command.items():
        lessons = learn_commits(stores, engine.git.top, command, failures, passed, since)
        yield from (lesson.id for lesson in lessons)


def _write_note(engine: Engine, step: StepState) -> None:
    """What worked, or why it did not, for whoever next has a goal like it."""
    attempt, goal = step.attempt, step.step.goal[:_NOTE]
    evidence = policy.evidence_of(engine.state, step)
    if step.stage == "review":
        said = " ".join(policy.implementers_summaries(evidence))
        changed = engine.git.diff(attempt.started.base, str(attempt.candidate), "--name-only")
        files = ", ".join(filter(None, changed.split("\n")[:20]))
        body = f"What worked: {said[:_NOTE]}\nFiles: {files}"
    elif step.stage == "failed" and evidence.verdict == "revise":
        body = f"It failed after {len(step.attempts)} attempts. {evidence.reason[:_NOTE]}"
    else:
        return
    note = {
        "text": f"Goal: {goal}\n{body}",
        "title": f"{engine.state.definition.name[:200]}, step {step.step.id}",
        "source": f"workflow://{engine.run.name}/{step.step.id}",
        "level": "L1",
        "tags": ["workflow", "success" if step.stage == "review" else "failure"],
        "meta": {"run": engine.run.name, "step": step.step.id, "commit": attempt.candidate or ""},
    }
    memory_over(engine.recall.stores).add_many([note])
