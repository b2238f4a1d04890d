"""The events of a run's stream. Their type names and fields are a stored format.

An event of a step that names no attempt is of that step's latest.
"""

from typing import Literal

from msgspec import Struct

from memory_pipeline.domain.agent_events import CallEvent, Dispatch
from memory_pipeline.skills.pinning import Requirement
from memory_pipeline.skills.provenance import TokenAccess
from memory_pipeline.skills.stages import Stage
from memory_pipeline.workflow.definition.schema import BudgetLimits, Definition

Verdict = Literal["approve", "revise", "retry", "reject"]
Wait = Literal["capacity", "checkout", "paused"]
Gate = Literal["passed", "held", "superseded"]
"""A gate is superseded when one of its Skills edits the candidate."""


class _Event(Struct, frozen=True, omit_defaults=True):
    pass


class Checked(_Event, frozen=True):
    """What one verifier found on one commit."""

    name: str
    commit: str
    passed: bool
    summary: str
    log: str
    """The blob of what it printed, cut for a prompt."""
    status: int | None = None
    evidence: str = ""
    """For a command that failed, the blob of what memory should read."""
    score: float | None = None
    categories: tuple[str, ...] = ()
    fault: Literal["passing", "lasting"] | None = None
    """It could not find out."""


class Carried(_Event, frozen=True):
    """A lesson in a prompt. `command` is the verifier whose very error it fixes, if any."""

    id: str
    project: str
    command: str = ""


class RunStarted(_Event, frozen=True):
    definition: Definition
    hash: str
    repository: str
    base: str
    parallel: int
    memory: bool
    board: str = ""
    ports: tuple[str, ...] = ()
    """The parts that a Python program brought, without which the run cannot go on."""
    is_foreign: bool = False
    """Whether the workflow's file came from a remote or from an agent."""


class RunLimited(_Event, frozen=True):
    """From here on the run reaches no further than a token that has had a hand in it."""

    reach: TokenAccess


class RunForked(_Event, frozen=True):
    """The events before this one are copies of another run's."""

    parent: str
    at: int


class RunRewound(_Event, frozen=True):
    """The run is again as it was after the event `to`."""

    to: int


class RunResumed(_Event, frozen=True):
    parallel: int
    retry: bool = False


class RunPaused(_Event, frozen=True):
    reason: str


class RunCancelled(_Event, frozen=True):
    reason: str


class RunEnded(_Event, frozen=True):
    status: Literal["review", "failed"]
    reason: str = ""


class RunAccepted(_Event, frozen=True):
    commit: str


class SkillQueued(_Event, frozen=True):
    """The run is of this one Skill, and has no steps. `depth` counts the Skills that led to it."""

    skill: str
    requirement: Requirement
    request_id: str = ""
    depth: int = 0


class SkillWaited(_Event, frozen=True):
    """With no reason, it waits no more."""

    reason: Wait | None = None


class SkillFinished(_Event, frozen=True):
    """If it changed files, they are `commit`, on the run's branch."""

    commit: str | None = None


class MemoryDegraded(_Event, frozen=True):
    reason: str


class BaseChecked(_Event, frozen=True):
    results: tuple[Checked, ...]


class Planned(_Event, frozen=True):
    agent: str
    offered: tuple[str, ...]
    dispatches: tuple[Dispatch, ...]
    refused: tuple[str, ...]


class Checkpointed(_Event, frozen=True):
    """A worktree is at `commit`, and its files are `tree`."""

    worktree: str
    commit: str
    tree: str


class StepMoved(_Event, frozen=True):
    step: str
    stage: Stage
    reason: str = ""


class StepDispatched(_Event, frozen=True):
    step: str
    budget: BudgetLimits


class SkillsPinned(_Event, frozen=True):
    step: str
    occurrence: str
    commit: str
    requirement: Requirement
    hash: str


class GateClosed(_Event, frozen=True):
    """With nobody in `checked_by`, no agent checked."""

    step: str
    occurrence: str
    result: Gate
    checked_by: tuple[str, ...]


class AttemptStarted(_Event, frozen=True):
    step: str
    attempt: int
    base: str
    keeps_files: bool
    time: float


class AttemptBriefed(_Event, frozen=True):
    step: str
    failures: tuple[Checked, ...]
    """Those of the base and of earlier candidates, oldest first."""
    context: str
    lessons: tuple[Carried, ...]


class CandidateCommitted(_Event, frozen=True):
    step: str
    commit: str
    tree: str


class Verified(_Event, frozen=True):
    """With `onto`, the commit is the candidate's merge with that head of the run's branch."""

    step: str
    commit: str
    results: tuple[Checked, ...]
    seconds: float
    onto: str = ""


class MergeConflicted(_Event, frozen=True):
    step: str
    onto: str
    paths: tuple[str, ...]


class AttemptFaulted(_Event, frozen=True):
    step: str
    reason: str
    can_heal: bool


class AttemptJudged(_Event, frozen=True):
    step: str
    attempt: int
    candidate: str | None
    verdict: Verdict
    reason: str
    head: str = ""
    """After an approval, the head of the run's branch."""


class AttemptLearned(_Event, frozen=True):
    step: str
    learned: tuple[str, ...] = ()
    worked: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()


StepEvent = (
    StepMoved
    | StepDispatched
    | SkillsPinned
    | GateClosed
    | AttemptStarted
    | AttemptBriefed
    | CandidateCommitted
    | Verified
    | MergeConflicted
    | AttemptFaulted
    | AttemptJudged
    | AttemptLearned
)
Event = (
    RunStarted
    | RunForked
    | RunRewound
    | RunResumed
    | RunPaused
    | RunCancelled
    | RunEnded
    | RunAccepted
    | SkillQueued
    | SkillWaited
    | SkillFinished
    | MemoryDegraded
    | RunLimited
    | BaseChecked
    | Planned
    | Checkpointed
    | StepEvent
    | CallEvent
)
