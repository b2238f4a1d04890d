"""One attempt at a step, from its budget to its verdict.

Each part first asks the state what is done already, so an attempt goes on from any event.
"""

import time

from memory_pipeline.agents import AgentError
from memory_pipeline.domain.agent_events import Decision
from memory_pipeline.domain.errors import InputError
from memory_pipeline.redaction import redact
from memory_pipeline.skills.stages import Stage
from memory_pipeline.system.processes import Deadline
from memory_pipeline.system.text import replace_surrogates
from memory_pipeline.workflow.engine import briefing, gates
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.engine.verifiers import Verification
from memory_pipeline.workflow.engine.worktree_setup import SetupError, prepare_worktree
from memory_pipeline.workflow.git.repository import GitError
from memory_pipeline.workflow.state import events as e
from memory_pipeline.workflow.state import judge_policy
from memory_pipeline.workflow.state.run_state import StepState, step_budget

BACKOFF = (1.0, 2.0, 4.0)
_MOST_CANDIDATES = 3
_NEXT: dict[Stage, Stage] = {"plan": "implement", "quality": "governance"}
_QUESTION = (
    "Answer this one question about the change, and judge nothing else. Report success for yes and "
    "failure for no, with your reason.\n\n"
)


def start_attempt(engine: Engine, step: StepState) -> None:
    """A finding keeps the files and their base. After a fault, it starts from the run's branch."""
    last = step.attempts[-1] if step.attempts else None
    if earlier := len(step.attempts) - step.forgiven:
        engine.stop.wait(BACKOFF[min(earlier, len(BACKOFF)) - 1])
    keeps = bool(last and last.judged and last.judged.verdict != "retry" and not last.merge)
    base = last.started.base if last and keeps else engine.state.head
    fresh = [] if keeps else [engine.checkouts.at(step.step.id, base)]
    started = e.AttemptStarted(step.step.id, len(step.attempts) + 1, base, keeps, time.time())
    engine.record(started, *fresh)


def run_attempt(engine: Engine, step: StepState) -> None:
    """Take the step's latest attempt to a recorded verdict."""
    _Attempting(engine, step).to_verdict()


class _Attempting:
    def __init__(self, engine: Engine, step: StepState) -> None:
        self._engine, self._step, self._id, self._attempt = engine, step, step.step.id, step.attempt
        self._base, self._worktree = step.attempt.started.base, engine.checkouts[step.step.id]

    def to_verdict(self) -> None:
        try:
            if not self._attempt.fault:
                prepare_worktree(self._engine, self._engine.state.worktrees[self._id], self._base)
                self._recall()
                while self._pass_stage():
                    pass
            if (ruling := self._decide())[0] == "approve":
                self._merge(ruling)
                return
        except (AgentError, InputError, GitError, SetupError) as error:
            if self._attempt.judged:
                raise
            can_heal = isinstance(error, GitError | SetupError)
            self._engine.record(
                e.AttemptFaulted(self._id, replace_surrogates(str(error)), can_heal)
            )
            ruling = self._decide()
        self._judge(ruling)

    def _recall(self) -> None:
        if not self._attempt.brief:
            self._engine.record(briefing.brief(self._engine, self._step, self._failures_so_far()))

    def _failures_so_far(self) -> list[e.Checked]:
        state = self._engine.state
        if self._attempt.started.keeps_files:
            last = self._step.attempts[-2]
            results = [
                *(last.brief.failures if last.brief else ()),
                *(last.verified.results if last.verified else ()),
            ]
            return [one for one in results if not one.passed]
        at_start = {
            one.name: one for one in (state.base.results if state.base else ()) if not one.passed
        }
        failed = [one for one in briefing.checks_of(state, self._step) if one.run in at_start]
        if self._base == state.started.base:
            return [at_start[str(one.run)] for one in failed]
        # The workflow's own verifiers passed when the base was merged. The step's may too, by now.
        again = [one for one in failed if one not in state.definition.verify]
        return [one for one in self._examine(self._base, self._base).run(again) if not one.passed]

    def _pass_stage(self) -> bool:
        """Whether there is another stage to go."""
        stage = self._step.stage
        if stage == "quality" and not self._verify():
            return False
        for side in ("enter", "exit"):
            match gates.run_attempt_gate(self._engine, self._step, f"{stage}.{side}"):
                case "held":
                    return False
                case "superseded":
                    if len(self._attempt.candidates) >= _MOST_CANDIDATES:
                        return False
                    self._commit()
                    return True
        if stage == "implement":
            self._commit()
        elif stage in _NEXT:
            self._engine.record(e.StepMoved(self._id, _NEXT[stage]))
        return stage != "governance"

    def _commit(self) -> None:
        """The files as they were last saved become the candidate: one commit on the base."""
        engine, commit = self._engine, self._base
        if (tree := engine.state.worktrees[self._id].tree) != engine.git.tree_of(self._base):
            commit = engine.git.commit(tree, self._message(), self._base)
            engine.checkouts.keep(self._id, commit)
        engine.record(
            e.CandidateCommitted(self._id, commit, tree), e.Checkpointed(self._id, commit, tree)
        )
        self._worktree.check_out(commit)

    def _message(self) -> str:
        subject = self._step.step.goal.partition("\n")[0]
        opening = [f"{subject[:69]}...", subject] if len(subject) > 72 else [subject]
        evidence = judge_policy.evidence_of(self._engine.state, self._step)
        paragraphs = [*opening, *judge_policy.implementers_summaries(evidence)]
        trailers = f"Poimen-Run: {self._engine.run.name}\nPoimen-Step: {self._id}\n"
        return redact("\n\n".join(filter(None, paragraphs))).text.strip() + f"\n\n{trailers}"

    def _verify(self) -> bool:
        if not self._attempt.verified:
            self._engine.record(self._verified(str(self._attempt.candidate), onto=""))
        return _all_passed(self._attempt.verified)

    def _verified(self, commit: str, onto: str) -> e.Verified:
        engine, clock = self._engine, Deadline(0)
        before = step_budget(engine.state, self._step).spent_seconds
        checks = briefing.checks_of(engine.state, self._step)
        for other in engine.state.merged_since(self._base) if onto else ():
            checks += [one for one in other.step.verify if one.run and one not in checks]
        results = self._examine(onto or self._base, commit).run(checks, engine.ports.verifiers)
        by_agents = step_budget(engine.state, self._step).spent_seconds - before
        return e.Verified(self._id, commit, results, max(clock.elapsed() - by_agents, 0), onto)

    def _examine(self, base: str, commit: str) -> Verification:
        deadline = step_budget(self._engine.state, self._step, self._engine.stop).deadline()
        name = self._attempt.name
        return Verification(self._engine, self._worktree, name, base, commit, deadline, self._ask)

    def _ask(self, question: str, text: str) -> Decision:
        """A question is put once for each candidate, and its answer holds for the merge too."""
        engine, attempt = self._engine, self._attempt
        name = f"{attempt.name}/rubric-{len(attempt.candidates)}/{question}"
        budget = step_budget(engine.state, self._step, engine.stop)
        number = attempt.started.attempt
        agent = engine.agent(
            name,
            "quality",
            "judge",
            self._worktree,
            budget,
            step=self._id,
            attempt=number,
            saves=False,
        )
        variables = briefing.variables(engine, self._step)
        return agent.run("judge", stage="quality", instructions=_QUESTION + text, **variables)

    def _merge(self, ruling: judge_policy.Ruling) -> None:
        """One step at a time. The branch moves only to a commit that was verified."""
        engine, candidate = self._engine, str(self._attempt.candidate)
        with engine.merging:
            onto, known = engine.state.head, self._attempt.merge
            if isinstance(known, e.Verified) and known.onto == onto:
                head = known.commit
            elif (head := self._try_merge(onto, candidate)) != candidate:
                ruling = self._decide()  # A conflict, or the merge's verifiers, are new evidence.
            self._judge(ruling, head if ruling[0] == "approve" else "")
            engine.checkouts.move_branch()

    def _try_merge(self, onto: str, candidate: str) -> str:
        engine = self._engine
        merged = engine.git.merge(onto, candidate, f"Merge {self._id}\n")
        if not merged.commit:
            engine.record(e.MergeConflicted(self._id, onto, merged.conflicts))
        elif merged.commit != candidate:
            engine.checkouts.keep(self._id, merged.commit)
            engine.record(self._verified(merged.commit, onto))
            self._worktree.check_out(candidate)
        return merged.commit or ""

    def _decide(self) -> judge_policy.Ruling:
        return judge_policy.decide(self._engine.state, self._step, self._engine.ports.judge)

    def _judge(self, ruling: judge_policy.Ruling, head: str = "") -> None:
        attempt, (verdict, reason) = self._attempt, ruling
        number = attempt.started.attempt
        self._engine.record(
            e.AttemptJudged(
                self._id, number, attempt.candidate, verdict, replace_surrogates(reason), head
            )
        )


def _all_passed(verified: e.Verified | None) -> bool:
    return bool(verified and all(result.passed for result in verified.results))
