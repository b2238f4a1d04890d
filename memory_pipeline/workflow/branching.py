"""Go back to a point in a run's log, with its files: in a new run, or in the run itself."""

from memory_pipeline.domain.errors import InputError
from memory_pipeline.skills.stages import APPROVED
from memory_pipeline.workflow import events as e
from memory_pipeline.workflow.checkouts import Checkouts
from memory_pipeline.workflow.runs import Run
from memory_pipeline.workflow.state import RunState, fold


def fork(run: Run, at: int) -> Run:
    """A new run, paused, that is as this one was after an event. This one is not touched."""
    at = _end_of_batch(run, at)
    events, entries = run.events()[:at], list(run.log.read())[:at]
    state, child = fold(events), Run.new(run.home, run.project)
    _require_files(run, state)
    with child.owned():
        child.inherit(
            entries, e.RunForked(run.name, at), *_paused(state, f"Forked from {run.name}.")
        )
        _move_files(child)
    return child


def rewind(run: Run, to: int) -> None:
    """The later events stay in the log, and count no more."""
    with run.owned():
        if run.state.at("done"):
            raise InputError(f"The run {run.name} has been accepted. Fork it instead.")
        to = _end_of_batch(run, to)
        state = fold(run.events()[:to])
        _require_files(run, state)
        Checkouts(run).move_branch()
        run.record(e.RunRewound(to), *_paused(state, f"Rewound to event {to}."))
        _move_files(run)


def _paused(state: RunState, reason: str) -> list[e.Event]:
    return [e.RunPaused(reason)] if state.status in ("running", "paused") else []


def _end_of_batch(run: Run, seq: int) -> int:
    """Events that were written together, such as a call and its checkpoint, stay together."""
    run.require_exact()
    entries = list(run.log.read())
    if not 1 <= seq <= len(entries):
        raise InputError(f"The run {run.name} has the events 1 to {len(entries)}, not {seq}.")
    return seq + entries[seq - 1].left


def _require_files(run: Run, state: RunState) -> None:
    git = Checkouts(run).git
    for id in {state.head, *(one.tree for one in state.worktrees.values())}:
        if not git.holds(id):
            raise InputError(f"{git.top} no longer has {id:.12}. Were refs/poimen/ deleted?")


def _move_files(run: Run) -> None:
    checkouts, state = Checkouts(run), run.state
    checkouts.take_over()
    checkouts.move_branch()
    ended = {step.step.id for step in state.at(*APPROVED)}
    wanted = {
        id: one for id, one in state.worktrees.items() if id in state.steps and id not in ended
    }
    for name in checkouts.names():
        if name not in wanted:
            checkouts.restore(checkouts.at(name, state.head))  # Which saves what it held.
            checkouts.discard(name)
    for saved in wanted.values():
        checkouts.restore(saved)
