"""Run the verifiers on a commit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256

from msgspec.structs import replace

from memory_pipeline.agents.shell import Ran
from memory_pipeline.domain.calls import Decision
from memory_pipeline.domain.errors import first_line
from memory_pipeline.system.commands import Deadline
from memory_pipeline.system.patterns import SlowPatternError, ignore_spec
from memory_pipeline.system.text import decode_any, valid
from memory_pipeline.workflow import rubrics
from memory_pipeline.workflow.definition import Check, Criterion, Definition, Rubric
from memory_pipeline.workflow.diffs import added_lines
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.events import Checked
from memory_pipeline.workflow.policy import CANNOT_HEAL
from memory_pipeline.workflow.ports import Verifier
from memory_pipeline.workflow.preparing import prepare, run_unwatched
from memory_pipeline.workflow.worktrees import Worktree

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
            yield from ((check, one) for one in rubrics.leaves(check.rubric.criteria))


def verify_apart(
    engine: Engine, commands: Sequence[Check], base: str, commit: str, deadline: Deadline
) -> tuple[Checked, ...]:
    """Set up and verify a commit that is no step's candidate, in a worktree that is then gone."""
    try:
        worktree = prepare(engine, engine.checkouts.at(_APART, commit), commit)
        return Examination(engine, worktree, _APART, base, commit, deadline).run(commands)
    finally:
        engine.checkouts.discard(_APART)


class Examination:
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
        evidence = "" if result.passed else self._keep("evidence", valid(ran.condensed).encode())
        return replace(result, status=ran.status, evidence=evidence)

    def _rubric(self, rubric: Rubric, examiner: rubrics.Examiner) -> Checked:
        try:
            scored = rubrics.score(rubric, examiner)
        except _UnansweredError as error:
            summary = f"A question has no answer: {error.decision.summary}"
            is_lasting = error.decision.fault in CANNOT_HEAL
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

    def command(self, line: str, seconds: float) -> tuple[Ran, float]:
        deadline, shell = self._deadline.within(seconds), self._engine.shell(self._checkout)
        ran = run_unwatched(self._engine, shell, line, deadline, f"{self._name}/verify")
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
                yield path, decode_any(file.read_bytes())

    def _result(self, name: str, passed: bool, summary: str, log: str) -> Checked:
        kept = self._keep("log", valid(log).encode())
        return Checked(name, self.commit, passed, valid(summary), kept)

    def _keep(self, kind: str, content: bytes) -> str:
        return self._engine.run.blobs.put(f"{self._name}/verify/{kind}", content)


class _Examiner:
    def __init__(self, examination: Examination, number: int, seconds: float) -> None:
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
