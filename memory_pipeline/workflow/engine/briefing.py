"""Build what an attempt's agents are told: recalled memory, feedback, and the diff so far."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.json import decode, encode

from memory_pipeline.agents.recall import EMPTY_CONTEXT
from memory_pipeline.memory.lessons.context import lesson_item
from memory_pipeline.memory.lessons.results import Context, ContextItem
from memory_pipeline.memory.search.records import skills_for
from memory_pipeline.signatures.failure import tool_of
from memory_pipeline.workflow.definition.schema import Check
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.git import diffs
from memory_pipeline.workflow.state.events import AttemptBriefed, Carried, Checked
from memory_pipeline.workflow.state.run_state import AttemptState, RunState, StepState

CONTEXT_TOKENS = 3000
_MAX_REGISTRY_ENTRIES = 5
_MAX_OLD_DIFF = 20_000


def checks_of(state: RunState, step: StepState) -> list[Check]:
    """Return the verifiers that apply to a step: the workflow's, followed by its own."""
    return list(dict.fromkeys([*state.definition.verify, *step.step.verify]))


def brief(engine: Engine, step: StepState, failures: Sequence[Checked]) -> AttemptBriefed:
    """Store fixes for an attempt's failures and context for its goal, and return the event."""
    recall, blobs = engine.recall, engine.run.blobs
    lessons: dict[str, tuple[ContextItem, str]] = {}
    is_again = len(step.attempts) > 1
    for failure in reversed(failures):
        output = blobs.text(failure.evidence or failure.log)
        for match in recall.fixes(output, or_hints=is_again):
            command = failure.name if match.match == "exact" else ""
            item = lesson_item(match, brief=False, project=engine.run.project)
            lessons.setdefault(match.id, (item, command))
    last = step.attempts[-2].judged if is_again else None
    task = f"{step.step.goal}\n{last.reason}" if last else step.step.goal
    found = recall.context(task, CONTEXT_TOKENS) or EMPTY_CONTEXT
    for item in found.tier_1:
        lessons.setdefault(item.id, (item, ""))
    notes = {item.id: item for item in (*_registry_entries(engine, step), *found.tier_2)}
    known = [*recall.brief(engine.git.top), *(item for item, _ in lessons.values())]
    context = Context(known, [*notes.values()], found.tier_3, 0, "", [])
    return AttemptBriefed(
        step.id,
        tuple(failures),
        blobs.put(f"{step.attempt.name}/context", encode(context)),
        tuple(Carried(item.id, item.project, command) for item, command in lessons.values()),
    )


def memory_of(engine: Engine, attempt: AttemptState) -> Context:
    """Load the memory that was recalled for an attempt."""
    if not attempt.brief:
        return EMPTY_CONTEXT
    return decode(engine.run.blobs.text(attempt.brief.context), type=Context)


def variables(engine: Engine, step: StepState) -> dict[str, Any]:
    """Return the prompt variables that describe a step's latest attempt."""
    attempt, checks = step.attempt, checks_of(engine.state, step)
    commands = [check.run for check in checks if check.run]
    remarks = list(_earlier_failures(engine, attempt))
    known = {
        "goal": step.step.goal,
        "feedback": "\n\n".join(_feedback(engine, step)),
        "plan": "\n\n".join(_plans(engine.state, attempt)),
        "checks": [check.run or f"A rubric: {encode(check.rubric).decode()}" for check in checks],
        "remarks": remarks,
    }
    if not attempt.candidate:
        return known
    whole = engine.git.diff(attempt.started.base, attempt.candidate)
    diff, is_whole = diffs.truncate(whole)
    remarks += filter(None, [diffs.weakened_tests(whole, commands)])
    if not is_whole:
        files = engine.git.diff(attempt.started.base, attempt.candidate, "--stat=120,90,300")
        remarks.append(f"The diff below is cut. `git show` has all of it. It changes:\n{files}")
    results = attempt.verified.results if attempt.verified else ()
    test_logs = "\n".join(_log(engine, result) for result in results)
    return known | {"diff": diff, "test_logs": test_logs}


def change_in(engine: Engine, step: StepState, commit: str) -> dict[str, str]:
    """Return {"diff": the truncated diff from its attempt's base to `commit`}.

    Return {} if the commit belongs to none of the step's attempts.
    """
    for attempt in step.attempts:
        pinned = (firing.pinned.commit for firing in attempt.occurrences)
        if commit in {*pinned, *(candidate.commit for candidate in attempt.candidates)}:
            return {"diff": diffs.truncate(engine.git.diff(attempt.started.base, commit))[0]}
    return {}


def _registry_entries(engine: Engine, step: StepState) -> list[ContextItem]:
    """Return up to five of memory's usage notes on the programs that verify the step."""
    tools = (tool_of(check.run) for check in checks_of(engine.state, step) if check.run)
    with engine.recall.reporting_errors():
        stores = engine.recall.stores
        items = (item for tool in dict.fromkeys(tools) if tool for item in skills_for(stores, tool))
        return list(items)[:_MAX_REGISTRY_ENTRIES]
    return []


def _earlier_failures(engine: Engine, attempt: AttemptState) -> Iterator[str]:
    for failure in attempt.brief.failures if attempt.brief else ():
        if failure.commit == attempt.started.base:
            yield f"This check failed already, before the step began:\n{_log(engine, failure)}"


def _feedback(engine: Engine, step: StepState) -> Iterator[str]:
    if len(step.attempts) < 2 or not (judged := (last := step.attempts[-2]).judged):
        return
    yield judged.reason
    yield from (_log(engine, result) for result in last.last_checks if not result.passed)
    if step.attempt.started.keeps_files:
        yield "The worktree still holds that attempt's work. Go on from it."
    elif last.candidate and (diff := engine.git.diff(last.started.base, last.candidate)):
        more = "\n[The rest is left out.]" if len(diff) > _MAX_OLD_DIFF else ""
        yield f"The worktree was started afresh. That attempt did:\n{diff[:_MAX_OLD_DIFF]}{more}"


def _plans(state: RunState, attempt: AttemptState) -> Iterator[str]:
    for occurrence in attempt.occurrences:
        if occurrence.pinned.requirement.trigger == "plan.enter" and occurrence.result:
            agents = map(occurrence.agent, occurrence.pinned.requirement.of_mode("blocking"))
            decisions = filter(None, map(state.decision_of, agents))
            yield from (decision.summary for decision in decisions if decision.summary)


def _log(engine: Engine, result: Checked) -> str:
    printed = engine.run.blobs.text(result.log).rstrip("\n")
    return f"$ {result.name}\n{printed}\n{result.summary}"
