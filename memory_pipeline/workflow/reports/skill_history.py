"""The history of Skills: every one that ran, what came of it, and its transcript."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from memory_pipeline.agents import AgentError
from memory_pipeline.agents.replies import read_reply
from memory_pipeline.domain import agent_events
from memory_pipeline.domain.errors import UnknownIdError
from memory_pipeline.redaction import redact
from memory_pipeline.skills.pinning import PinnedSkill
from memory_pipeline.skills.skill import Mode, Value
from memory_pipeline.system.text import replace_surrogates
from memory_pipeline.workflow.state.events import Gate, Wait
from memory_pipeline.workflow.state.run_log import (
    SKILL_RUNS,
    Damage,
    Run,
    all_runs,
    find_run,
    read_each,
    read_or_damage,
)
from memory_pipeline.workflow.state.run_state import RunState

InvocationStatus = Literal[
    "queued", "waiting", "running", "interrupted", "done", "failed", "cancelled"
]


class SkillInvocation(Struct, frozen=True, kw_only=True):
    run: str
    skill: str
    trigger: str
    mode: Mode
    parameters: dict[str, Value]
    status: InvocationStatus
    outcome: agent_events.AgentOutcome | None
    summary: str
    agent: str
    requirement: str
    """The hash of all that was pinned with it."""
    step: str | None = None
    gate: Gate | None = None
    """The result of its trigger as a whole, on which a background Skill has no say."""
    waiting: Wait | None = None
    commit: str | None = None
    branch: str | None = None


class TranscriptLine(Struct, frozen=True):
    agent: str
    kind: Literal["said", "called", "result", "fault"]
    text: str


class SkillRunReport(SkillInvocation, frozen=True, kw_only=True):
    transcript: list[TranscriptLine]
    created: bool = False


class SkillHistory(Struct, frozen=True):
    runs: list[SkillInvocation]
    damaged: list[Damage] = []
    """The runs that cannot be read, so that their Skills are missing."""


def history(home: Path, project: str, skill: str = "", limit: int = 200) -> SkillHistory:
    """Newest first, of Skills that ran on their own and of those in workflows."""
    runs = sorted(
        [*all_runs(home, project), *all_runs(home, project, SKILL_RUNS)], key=lambda run: run.name
    )
    damaged: list[Damage] = []
    found = (one for own in read_each(reversed(runs), invocations, damaged) for one in own[::-1])
    return SkillHistory(
        list(islice((one for one in found if skill in ("", one.skill)), limit)), damaged
    )


def find_skill_run(home: Path, project: str, name: str, *, anywhere: bool = True) -> Run:
    """A Skill's own run, or else a workflow's."""
    with suppress(UnknownIdError):
        return find_run(home, project, name, anywhere=anywhere)
    return find_run(home, project, name, SKILL_RUNS, anywhere=anywhere)


def invocations(run: Run) -> list[SkillInvocation]:
    is_owned = run.is_owned()
    with run.refresh().reading() as state:
        if queued := state.queued:
            skill, has_changed = queued.requirement.skills[0], state.head != state.started.base
            own = _common(run, state, skill, skill.id, is_owned)
            return [
                SkillInvocation(
                    **own,
                    trigger=queued.requirement.trigger,
                    requirement=queued.requirement.hash(),
                    waiting=state.waits_for if own["status"] == "waiting" else None,
                    commit=state.head if has_changed else None,
                    branch=run.branch if has_changed else None,
                )
            ]
        return [
            SkillInvocation(
                **_common(run, state, skill, one.agent(skill), is_owned),
                trigger=one.pinned.requirement.trigger,
                requirement=one.pinned.hash,
                step=one.pinned.step,
                gate=one.result,
                commit=one.pinned.commit,
            )
            for one in state.occurrences.values()
            for skill in one.pinned.requirement.skills
            if one.agent(skill) in state.agents or skill.mode == "background"
        ]


def report(run: Run, skill: str = "", *, created: bool = False) -> SkillRunReport:
    """Of the last that ran, by its id or its agent's name."""
    if not (fitting := [one for one in invocations(run) if skill in ("", one.skill, one.agent)]):
        raise UnknownIdError(
            f"No such Skill has run in {run.name}. `poimen skills runs` lists them."
        )
    own = fitting[-1]
    return SkillRunReport(
        **asdict(own), transcript=list(transcript(run, own.agent)), created=created
    )


def transcript(run: Run, agent: str) -> Iterator[TranscriptLine]:
    """Redacted."""
    is_tool = False
    for event in run.state.calls_of([agent]):
        match event:
            case agent_events.CallIntended(tool=tool):
                is_tool = tool is not None
            case agent_events.CallFailed(reason=reason):
                yield TranscriptLine(agent, "fault", redact(reason).text)
            case agent_events.CallAnswered(receipt=receipt):
                lines = read_or_damage(run, partial(_answer_lines, agent, receipt, is_tool))
                yield from (
                    [TranscriptLine(agent, "fault", lines.reason)]
                    if isinstance(lines, Damage)
                    else lines
                )


def _answer_lines(agent: str, receipt: str, is_tool: bool, run: Run) -> list[TranscriptLine]:
    answer = dict(json.loads(run.blobs.text(receipt)))
    if is_tool:
        return [TranscriptLine(agent, "result", displayable(answer["text"]))]
    try:
        reply = read_reply(answer)
    except AgentError:
        return []
    said = (text for text in (reply.stderr, reply.text) if text.strip())
    lines = [TranscriptLine(agent, "said", displayable(text)) for text in said]
    for use in reply.uses:
        given = use.input if isinstance(use.input, dict) else {"input": use.input}
        arguments = (f"{name}: {value}" for name, value in given.items())
        lines.append(
            TranscriptLine(agent, "called", displayable("\n".join([use.name, *arguments])))
        )
    return lines


def _common(
    run: Run, state: RunState, skill: PinnedSkill, agent: str, is_owned: bool
) -> dict[str, Any]:
    decision = state.decision_of(agent)
    has_begun = agent in state.agents or (is_owned and state.queued)
    status: InvocationStatus = ("running" if is_owned else "interrupted") if has_begun else "queued"
    if decision and (state.status != "running" or not state.queued):
        status = "done" if decision.outcome == "success" else "failed"
    elif state.waits_for and is_owned:
        status = "waiting"
    if state.status == "cancelled" and (state.queued or not decision):
        status = "cancelled"
    return {
        "run": run.name,
        "skill": skill.id,
        "mode": skill.mode,
        "parameters": {
            name: displayable(one) if isinstance(one, str) else one
            for name, one in skill.parameters.items()
        },
        "status": status,
        "outcome": decision.outcome if decision else None,
        "summary": displayable(decision.summary) if decision else "",
        "agent": agent,
    }


def displayable(text: str) -> str:
    """What was stored exact, as it may be shown."""
    return redact(replace_surrogates(text)).text
