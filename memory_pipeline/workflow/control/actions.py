"""Pause, cancel, accept, fork or rewind a run."""

import math
from contextlib import suppress
from pathlib import Path

from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import AccessError, CheckFailedError, InputError
from memory_pipeline.skills.provenance import TokenReach
from memory_pipeline.skills.stages import APPROVED_STAGES
from memory_pipeline.system.git import enclosing_repository
from memory_pipeline.system.processes import Deadline, Stopped
from memory_pipeline.workflow.engine import gates
from memory_pipeline.workflow.engine.checkouts import Checkouts
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.engine.runner import clean_up_cancelled
from memory_pipeline.workflow.engine.verifiers import distinct_commands, verify_in_scratch_worktree
from memory_pipeline.workflow.engine.worktree_setup import SetupError
from memory_pipeline.workflow.git.repository import Git, GitError
from memory_pipeline.workflow.state import events as e
from memory_pipeline.workflow.state.run_log import Run
from memory_pipeline.workflow.state.run_state import RunState, fold

_OWNER_WAIT_SECONDS = 60


def pause(run: Run) -> None:
    """Pause a run. The process that executes it finishes its current calls and starts no more."""
    with run.writing():
        if run.state.status == "running":
            run.record(e.RunPaused("Paused on request."))
        elif run.state.status != "paused":
            raise InputError(f"The run {run.name} has ended, as {run.state.status}.")


def mark_cancelled(run: Run, reason: str) -> None:
    """Record a run's cancellation, without waiting for the process that executes it to stop."""
    with run.writing():
        if run.state.status == "done":
            raise InputError(f"The run {run.name} has ended, and cannot be cancelled.")
        if run.state.status != "cancelled":
            run.record(e.RunCancelled(reason))


def cancel(run: Run) -> None:
    """Cancel a run, stopping its work at once. Worktrees that hold changes are kept."""
    mark_cancelled(run, "Cancelled on request.")
    # If the repository is gone, or the owner hangs, the run is cancelled all the same.
    with suppress(InputError), run.owned(_OWNER_WAIT_SECONDS):
        clean_up_cancelled(Engine(run))


def accept(run: Run, folder: Path, caller: Caller | None = None) -> str:
    """Merge the steps in review into the checked-out branch, and return that branch's name.

    The checkout is the one that contains `folder`, or else the one that the run started in.
    """
    with run.owned():
        if run.state.reach and caller and TokenReach.of(caller):
            # What is on the user's branch counts as the user's own, and a setup runs it unconfined.
            raise AccessError(
                f"A token's Skill has worked on {run.name}, so only the owner can accept it."
            )
        engine, steps = Engine(run), run.state.at("review")
        if not (steps or run.state.at("done")):
            raise InputError(f"No step of the run {run.name} is in review.")
        target = _target_checkout(engine, folder)
        with suppress(Stopped), engine.working():
            if steps:
                engine.checkouts.move_branch()
            for step, side in ((step, side) for step in steps for side in ("enter", "exit")):
                if reason := gates.run_step_gate(engine, step, f"review.{side}", again=True):
                    raise CheckFailedError(f"{step.id} is not accepted. {reason}")
            commit = _verified_merge(engine, target.head())
            with run.writing():  # So that no cancellation comes between the two.
                if engine.is_halted():
                    raise Stopped
                if steps or commit != target.head():
                    _advance(target, commit)
                    run.record(e.RunAccepted(commit))
            for step in run.state.at("done"):
                if step in steps or gates.has_fired(engine, step, "done.enter"):
                    gates.run_step_gate(engine, step, "done.enter")
    return target.branch() or "HEAD"


def fork(run: Run, at: int) -> Run:
    """Return a new run with `run`'s state and files after event `at`, paused if unfinished."""
    at = _end_of_batch(run, at)
    events, entries = run.events()[:at], list(run.log.read())[:at]
    state, child = fold(events), Run.new(run.home, run.project)
    _require_files(run, state)
    with child.owned():
        paused = _pause_events(state, f"Forked from {run.name}.")
        child.inherit(entries, e.RunForked(run.name, at), *paused)
        _move_files(child)
    return child


def rewind(run: Run, to: int) -> None:
    """Reset a run and its files to event `to`. Later events stay in the log but are ignored."""
    with run.owned():
        if run.state.at("done"):
            raise InputError(f"The run {run.name} has been accepted. Fork it instead.")
        to = _end_of_batch(run, to)
        state = fold(run.events()[:to])
        _require_files(run, state)
        Checkouts(run).move_branch()
        run.record(e.RunRewound(to), *_pause_events(state, f"Rewound to event {to}."))
        _move_files(run)


def _target_checkout(engine: Engine, folder: Path) -> Git:
    here, target = enclosing_repository(folder), engine.git
    if here and here.git_dir == target.git_dir and not here.top.is_relative_to(engine.run.home):
        target = Git(here.top)
    if target.branch().startswith("poimen/"):
        raise InputError(f"{target.branch()} is a run's own branch. Switch to yours first.")
    return target


def _verified_merge(engine: Engine, ours: str) -> str:
    """Merge the run into `ours` and return the commit. A new one must pass the command checks."""
    git, state, branch = engine.git, engine.state, engine.run.branch
    if not git.is_ancestor(state.started.base, ours):
        raise InputError(
            f"Your branch lacks the commit that the run began on, {state.started.base:.12}. "
            f"Switch to a branch that has it, or merge {branch} yourself."
        )
    merged = git.merge(ours, state.head, f"Merge branch '{branch}'\n")
    if not merged.commit:
        paths = ", ".join(merged.conflicts[:10])
        raise CheckFailedError(
            f"{branch} conflicts with your branch in {paths}. Merge it yourself."
        )
    if merged.commit not in (ours, state.head):
        _verify(engine, ours, merged.commit)
    return merged.commit


def _verify(engine: Engine, base: str, commit: str) -> None:
    state = engine.state
    of_steps = (check for step in state.at(*APPROVED_STAGES) for check in step.step.verify)
    if not (commands := distinct_commands([*state.definition.verify, *of_steps])):
        return
    try:
        results = verify_in_scratch_worktree(engine, commands, base, commit, Deadline(math.inf))
    except SetupError as error:
        raise CheckFailedError(str(error)) from error
    if failed := next((result for result in results if not result.passed), None):
        raise CheckFailedError(
            f"Your branch has moved, and merged with the run's it fails `{failed.name}`. "
            f"Nothing was changed. Merge {engine.run.branch} yourself."
        )


def _advance(target: Git, commit: str) -> None:
    try:
        target.advance(commit)
    except GitError as error:
        raise CheckFailedError(f"Your checkout is as it was, since {error}") from error


def _pause_events(state: RunState, reason: str) -> list[e.Event]:
    return [e.RunPaused(reason)] if state.status in ("running", "paused") else []


def _end_of_batch(run: Run, seq: int) -> int:
    """Return the number of the last event that was appended atomically with event `seq`."""
    run.require_exact()
    entries = list(run.log.read())
    if not 1 <= seq <= len(entries):
        raise InputError(f"The run {run.name} has the events 1 to {len(entries)}, not {seq}.")
    return seq + entries[seq - 1].left


def _require_files(run: Run, state: RunState) -> None:
    git = Checkouts(run).git
    for id in {state.head, *(saved.tree for saved in state.worktrees.values())}:
        if not git.holds(id):
            raise InputError(f"{git.top} no longer has {id:.12}. Were refs/poimen/ deleted?")


def _move_files(run: Run) -> None:
    """Make the run's branch and worktrees match its state."""
    checkouts, state = Checkouts(run), run.state
    checkouts.take_over()
    checkouts.move_branch()
    unfinished = {id for id, step in state.steps.items() if step.stage not in APPROVED_STAGES}
    wanted = {id: saved for id, saved in state.worktrees.items() if id in unfinished}
    for name in checkouts.names():
        if name not in wanted:
            checkouts.restore(checkouts.at(name, state.head))  # This saves its files first.
            checkouts.discard(name)
    for saved in wanted.values():
        checkouts.restore(saved)
