"""Run the verifiers on a commit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from memory_pipeline.agents.shell import ShellResult
from memory_pipeline.domain.agent_events import Decision
from memory_pipeline.domain.errors import first_line
from memory_pipeline.system.bounded_regex import BoundedPattern, SlowPatternError, ignore_spec
from memory_pipeline.system.processes import Deadline
from memory_pipeline.system.text import decode_output, replace_surrogates
from memory_pipeline.workflow.definition.schema import Check, Criterion, Definition, Rubric
from memory_pipeline.workflow.engine import Verifier
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.engine.worktree_setup import prepare_worktree, run_uncaptured
from memory_pipeline.workflow.git.diffs import added_lines
from memory_pipeline.workflow.git.worktree import Worktree
from memory_pipeline.workflow.state.events import Checked
from memory_pipeline.workflow.state.judge_policy import PERMANENT_FAULTS

_ROUNDING = 1e-9
_PATTERN_SECONDS = 5.0


class Examiner(Protocol):
    def command(self, line: str) -> tuple[bool, str]: ...

    def question(self, name: str, text: str) -> tuple[bool, str]: ...

    def texts(self, files: str | None) -> Iterator[tuple[str, str]]:
        """The files that fit a pattern, by path. Without one, the lines that the change adds."""


class Mark(NamedTuple):
    name: str
    criterion: Criterion
    score: float
    passed: bool
    detail: str


class Scored(NamedTuple):
    passed: bool
    score: float
    summary: str
    categories: tuple[str, ...]
    report: str


def score_rubric(rubric: Rubric, examiner: Examiner) -> Scored:
    """It passes at its threshold, unless a required criterion fails, however deep that lies.

    Raises `SlowPatternError`, since a search that was cut short proves neither way.
    """
    marks: list[Mark] = []
    total = _weighed(rubric.criteria, "", examiner, marks)
    failed = [mark for mark in marks if not mark.passed]
    required = [mark.name for mark in failed if mark.criterion.required]
    summary = f"Scored {total:.2f}, and needs {rubric.threshold:.2f}."
    summary += f" Required, and failed: {', '.join(required)}." if required else ""
    categories = tuple(sorted({mark.criterion.category for mark in failed} - {""}))
    summary += f" Kinds of failure: {', '.join(categories)}." if categories else ""
    lines = (
        f"{'Passed' if mark.passed else 'FAILED'} {mark.name}"
        + ("" if mark.passed or not mark.detail else f": {mark.detail}")
        for mark in marks
    )
    passed = total + _ROUNDING >= rubric.threshold and not required
    return Scored(passed, round(total, 6), summary, categories, "\n".join([summary, *lines]))


def _weighed(
    criteria: Sequence[Criterion], path: str, examiner: Examiner, marks: list[Mark]
) -> float:
    points = 0.0
    for one in criteria:
        name = path + one.id
        if one.criteria:
            value = _weighed(one.criteria, f"{name}/", examiner, marks)
            passed, detail = (
                value + _ROUNDING >= (1 if one.threshold is None else one.threshold),
                "",
            )
            value = value if passed or one.threshold is None else 0
        else:
            passed, detail = _examined(one, name, examiner)
            value = float(passed)
        marks.append(Mark(name, one, value, passed, detail))
        points += one.weight * value
    return points / sum(one.weight for one in criteria)


def _examined(criterion: Criterion, name: str, examiner: Examiner) -> tuple[bool, str]:
    if criterion.run:
        return examiner.command(criterion.run)
    if criterion.question:
        return examiner.question(name, criterion.question)
    pattern = BoundedPattern(criterion.pattern or "", _PATTERN_SECONDS, re.M)
    place = next(
        (path for path, text in examiner.texts(criterion.files) if pattern.search(text)), None
    )
    if criterion.absent:
        return place is None, f"/{criterion.pattern}/ must not be in {place}."
    return (
        place is not None,
        f"/{criterion.pattern}/ is not in {criterion.files or 'the added lines'}.",
    )


def leaf_criteria(criteria: Sequence[Criterion]) -> Iterator[Criterion]:
    for one in criteria:
        yield from leaf_criteria(one.criteria) if one.criteria else [one]


Ask = Callable[[str, str], Decision]
"""Puts a question to an agent, under a name that is the same whenever it is asked again."""

_APART = "_base"
"""The worktree in which a commit of no step is verified."""


class _UnansweredError(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


def distinct_commands(checks: Iterable[Check]) -> list[Check]:
    return list({check.run: check for check in checks if check.run}.values())


def criteria_of(definition: Definition) -> Iterator[tuple[Check, Criterion]]:
    """Every criterion of the workflow's rubrics, with its verifier."""
    for check in definition.checks():
        if isinstance(check.rubric, Rubric):
            yield from ((check, one) for one in leaf_criteria(check.rubric.criteria))


def verify_in_scratch_worktree(
    engine: Engine, commands: Sequence[Check], base: str, commit: str, deadline: Deadline
) -> tuple[Checked, ...]:
    """Set up and verify a commit that is no step's candidate, in a worktree that is then gone."""
    try:
        worktree = prepare_worktree(engine, engine.checkouts.at(_APART, commit), commit)
        return Verification(engine, worktree, _APART, base, commit, deadline).run(commands)
    finally:
        engine.checkouts.discard(_APART)


class Verification:
    """One commit, checked out with nothing beside it but what the setup made."""

    def __init__(
        self,
        engine: Engine,
        worktree: Worktree,
        name: str,
        base: str,
        commit: str,
        deadline: Deadline,
        ask: Ask | None = None,
    ) -> None:
        """`name` is the attempt's, under which the blobs go."""
        self._name, self.step = name, name.partition("/")[0]
        self.base, self.commit, self.worktree = base, commit, worktree.path
        self._engine, self._checkout, self._deadline, self._ask = engine, worktree, deadline, ask

    def run(self, checks: Sequence[Check], own: Sequence[Verifier] = ()) -> tuple[Checked, ...]:
        if paths := ", ".join(self._checkout.unsaved_submodules(self.base)):
            summary = f"Work inside a submodule cannot be merged. Undo it in {paths}."
            return (self._result("submodules", False, summary, ""),)
        if not (checks or own):
            return ()
        self._clear()
        results = []
        every: list[Check | Verifier] = [*checks, *own]
        for number, one in enumerate(every):
            results.append(self._check(number, one) if isinstance(one, Check) else self._own(one))
            self._checkout.reset(self.commit)
        self._checkout.check_out(self.commit)
        return tuple(results)

    def _clear(self) -> None:
        self._checkout.check_out(self.commit)
        self._checkout.scrub()
        self._checkout.copy_in()

    def _check(self, number: int, check: Check) -> Checked:
        if isinstance(check.rubric, Rubric):
            return self._rubric(check.rubric, _Examiner(self, number, check.timeout_seconds))
        ran, seconds = self.command(str(check.run), check.timeout_seconds)
        result = self._result(str(check.run), ran.status == 0, ran.ending(seconds), ran.shown)
        evidence = (
            ""
            if result.passed
            else self._keep("evidence", replace_surrogates(ran.condensed).encode())
        )
        return replace(result, status=ran.status, evidence=evidence)

    def _rubric(self, rubric: Rubric, examiner: Examiner) -> Checked:
        try:
            scored = score_rubric(rubric, examiner)
        except _UnansweredError as error:
            summary = f"A question has no answer: {error.decision.summary}"
            is_lasting = error.decision.fault in PERMANENT_FAULTS
            result = self._result(rubric.name, False, summary, "")
            return replace(result, fault="lasting" if is_lasting else "passing")
        except SlowPatternError as error:
            return replace(self._result(rubric.name, False, str(error), ""), fault="lasting")
        result = self._result(rubric.name, scored.passed, scored.summary, scored.report)
        return replace(result, score=scored.score, categories=scored.categories)

    def _own(self, verifier: Verifier) -> Checked:
        try:
            passed, output = verifier.verify(self)
        except Exception as error:  # noqa: BLE001
            summary = f"It raised {type(error).__name__}: {first_line(error)}."
            return replace(self._result(verifier.name, False, summary, ""), fault="passing")
        summary = "Passed." if passed is True else str(output).strip().partition("\n")[0][:200]
        return self._result(verifier.name, passed is True, summary, str(output))

    def command(self, line: str, seconds: float) -> tuple[ShellResult, float]:
        deadline, shell = self._deadline.within(seconds), self._engine.shell(self._checkout)
        ran = run_uncaptured(self._engine, shell, line, deadline, f"{self._name}/verify")
        self._checkout.reset(self.commit)  # The next must not see what a formatter has mended.
        return ran, deadline.seconds

    def question(self, name: str, text: str) -> Decision:
        assert self._ask
        decision = self._ask(name, text)
        self._checkout.check_out(self.commit)
        return decision

    def texts(self, files: str | None) -> Iterator[tuple[str, str]]:
        for named in self._texts(files):
            self._deadline.raise_if_stopped()
            yield named

    def _texts(self, files: str | None) -> Iterator[tuple[str, str]]:
        git = self._engine.git
        if files is None:
            yield from added_lines(git.diff(self.base, self.commit)).items()
            return
        paths = git.ask("ls-tree", "-r", "-z", "--name-only", self.commit).split("\0")
        for path in ignore_spec([files]).match_files(filter(None, paths)):
            if (file := self.worktree / path).is_file() and not file.is_symlink():
                yield path, decode_output(file.read_bytes())

    def _result(self, name: str, passed: bool, summary: str, log: str) -> Checked:
        kept = self._keep("log", replace_surrogates(log).encode())
        return Checked(name, self.commit, passed, replace_surrogates(summary), kept)

    def _keep(self, kind: str, content: bytes) -> str:
        return self._engine.run.blobs.put(f"{self._name}/verify/{kind}", content)


class _Examiner:
    def __init__(self, examination: Verification, number: int, seconds: float) -> None:
        self._examination, self._number, self._seconds = examination, number, seconds
        self.texts = examination.texts

    def command(self, line: str) -> tuple[bool, str]:
        ran, seconds = self._examination.command(line, self._seconds)
        return ran.status == 0, f"$ {line}\n{ran.describe(seconds)}"

    def question(self, name: str, text: str) -> tuple[bool, str]:
        plain = re.sub(r"[^\w-]+", "-", name, flags=re.ASCII)[:60]
        unique = f"{self._number}-{plain}-{sha256(name.encode()).hexdigest()[:4]}"
        if (decision := self._examination.question(unique, text)).outcome == "error":
            raise _UnansweredError(decision)
        return decision.outcome == "success", decision.summary
