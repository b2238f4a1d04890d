"""Start or resume a run, and conduct it: check the base, run each phase, and conclude."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from memory_pipeline.commands import Deadline, Stopped
from memory_pipeline.errors import InputError
from memory_pipeline.locations import find_project
from memory_pipeline.records.text import clean
from memory_pipeline.skills.pinning import pin
from memory_pipeline.skills.stages import CUSTOM, NODE_START, TRIGGERS, stage_of
from memory_pipeline.workflow import events as e
from memory_pipeline.workflow import gates, history, phases
from memory_pipeline.workflow.board import read_board
from memory_pipeline.workflow.definition import Check, Criterion, Definition, Phase, Rubric, Step
from memory_pipeline.workflow.engine import Engine
from memory_pipeline.workflow.learning import learn_the_registry
from memory_pipeline.workflow.ports import Ports
from memory_pipeline.workflow.preparing import SetupError, last_words
from memory_pipeline.workflow.reading import read_definition
from memory_pipeline.workflow.repository import Git, GitError
from memory_pipeline.workflow.rubrics import leaves
from memory_pipeline.workflow.runs import PLANS, RUNS, Run
from memory_pipeline.workflow.state import RunState
from memory_pipeline.workflow.verifying import distinct_commands, verify_apart

FILE = "workflow.yaml"
MOST_PARALLEL = 64
_CANNOT_RUN = (126, 127)


class Order(NamedTuple):
    """What to run. `workflow` is a file, and by default the repository's `workflow.yaml`."""

    workflow: Definition | str | None = None
    repository: str | None = None
    goal: str | None = None
    board: bool = False
    phase: str | None = None
    parallel: int = 1
    memory: bool = True


@contextmanager
def starting(
    home: Path, project: str | None, order: Order, ports: Ports | None = None, kind: str = RUNS
) -> Iterator[Engine]:
    """Own a new run. Nothing is stored unless it can begin."""
    git, ports = _repository(order), ports or Ports()
    definition, board = _definition(order, git)
    require_copies(definition, git)
    parallel, top = _parallel(order.parallel), str(git.top)
    started = e.RunStarted(
        definition, definition.hash(), top, git.head(), parallel, order.memory, board, ports.names()
    )
    run = Run.new(home, find_project(project, git.top), kind)
    run.state = RunState(started)
    engine = Engine(run, ports)
    engine.require_models(["planner"] if kind == PLANS else _stages(engine))
    if kind == RUNS:
        engine.checkouts.move_branch()
    with run.owned():
        run.record(started)
        yield engine


@contextmanager
def resuming(
    run: Run, *, retry: bool = False, parallel: int | None = None, ports: Ports | None = None
) -> Iterator[Engine]:
    with run.owned():
        run.require_exact()
        state, ports = run.state, ports or Ports()
        if state.status == "cancelled":
            raise InputError(f"The run {run.name} was cancelled. Fork it at an earlier event.")
        engine = Engine(run, ports)
        if state.status in ("running", "paused") or (
            state.status == "failed" and _can_go_on(state, retry)
        ):
            if missing := [one for one in state.started.ports if one not in ports.names()]:
                raise InputError(f"Resume this run from Python, with its {', '.join(missing)}.")
            engine.require_models(_stages(engine))
            engine.checkouts.move_branch()
            run.record(e.RunResumed(_parallel(parallel or state.parallel), retry))
        yield engine


def conduct(engine: Engine, run_phase: Callable[[Phase], object] | None = None) -> None:
    """Run until every step has ended or the run is halted. Ctrl-C pauses it."""
    run_phase = run_phase or partial(_conduct_phase, engine)
    if engine.run.refresh().state.status != "running":
        return
    try:
        with suppress(Stopped), engine.working():
            engine.record(_conclusion(engine, _work(engine, run_phase)))
    except BaseException as error:
        if not isinstance(error, Exception):  # Ctrl-C, or a signal as Prefect raises it.
            with engine.run.writing():
                if engine.state.status == "running":
                    engine.run.record(e.RunPaused("Interrupted."))
        raise
    else:
        if engine.run.refresh().state.status == "cancelled":
            wind_up(Engine(engine.run, engine.ports))
    finally:
        with suppress(OSError):
            engine.checkouts.folder.rmdir()


def wind_up(engine: Engine) -> None:
    """After a cancellation, in an engine that has not been stopped."""
    with suppress(Stopped), engine.working():
        for step in engine.state.at("cancelled"):
            gates.around_attempts(engine, step, "cancelled.enter")
            if step.attempts:
                engine.checkouts.retire(step.step.id, step.attempt.started.base)


def _conduct_phase(engine: Engine, phase: Phase) -> None:
    phases.run_phase(engine, phase)
    history.take_snapshot(engine.run)


def _work(engine: Engine, run_phase: Callable[[Phase], object]) -> str:
    """Why the run cannot go on, if that is not told by its steps."""
    try:
        learn_the_registry(engine)
        if not engine.state.base:
            _check_base(engine)
        for occurrence in list(engine.state.occurrences.values()):
            gates.start_background(engine, occurrence)
        phases.admit_to_backlog(engine)
        for phase in engine.state.definition.phases:
            if phases.has_work(engine, phase) and not engine.is_halted():
                run_phase(phase)
    except (SetupError, phases.PlanningError) as error:
        return str(error)
    engine.await_background()
    return ""


def _check_base(engine: Engine) -> None:
    """Before any model is paid: does the setup work, and can the verifiers run?"""
    definition, base = engine.state.definition, engine.state.started.base
    in_rubrics = (replace(check, run=one.run, rubric=None) for check, one in _criteria(definition))
    commands = distinct_commands([*in_rubrics, *definition.checks()])
    results: tuple[e.Checked, ...] = ()
    if commands or definition.setup:
        try:
            results = verify_apart(engine, commands, base, base, Deadline(math.inf, engine.stop))
        except GitError as error:
            raise SetupError(str(error)) from error
    for one in (one for one in results if one.status in _CANNOT_RUN):
        output = engine.run.blobs.text(one.evidence)
        # A step's own verifier may be a script that the step is to write.
        if "command not found" in output or one.name in (check.run for check in definition.verify):
            said = last_words(engine, output)
            raise SetupError(f"The verifier `{one.name}` cannot run. {one.summary} {said}")
    engine.record(e.BaseChecked(results))


def _conclusion(engine: Engine, reason: str) -> e.RunEnded:
    failed = [step.step.id for step in engine.state.at("failed")]
    if not reason and len(engine.state.at("review", "done")) == len(engine.state.steps):
        fired = (one for one in engine.state.occurrences.values() if one.result == "held")
        held = [
            one.pinned.step for one in fired if one.pinned.requirement.trigger == "review.enter"
        ]
        notice = f"A Skill at review.enter holds {', '.join(held)}. See `poimen skills runs`."
        return e.RunEnded("review", notice if held else "")
    return e.RunEnded("failed", reason or f"Failed: {', '.join(failed)}.")


def _can_go_on(state: RunState, retry: bool) -> bool:
    waiting = (step for step in state.at("backlog", "todo") if state.is_ready(step))
    return retry or any(waiting)


def _stages(engine: Engine) -> list[str]:
    """Those that will need a model. Raises for a trigger whose Skills could not be pinned."""
    state, skills = engine.state, engine.skills()
    step, stages = next(iter(state.steps.values())), []
    for trigger in (one for one in TRIGGERS if one not in (NODE_START, CUSTOM)):
        pinned = pin(skills, trigger, gates.facts_of(engine, step, trigger, state.head)).skills
        stages += [stage_of(trigger) for skill in pinned if skill.mode != "context"]
    if any(one.question for _, one in _criteria(state.definition)):
        stages.append("quality")
    return stages + ["planner"] * bool(state.definition.planner or state.started.board)


def _criteria(definition: Definition) -> Iterator[tuple[Check, Criterion]]:
    for check in definition.checks():
        if isinstance(check.rubric, Rubric):
            yield from ((check, one) for one in leaves(check.rubric.criteria))


def _repository(order: Order) -> Git:
    """The one that is named, else the one around us, else the one around the workflow's file."""
    if order.repository is not None:
        return Git(Path(order.repository).expanduser())
    try:
        return Git(Path.cwd())
    except InputError:
        if not isinstance(order.workflow, str):
            raise
    return Git(Path(order.workflow).absolute().parent)


def _definition(order: Order, git: Git) -> tuple[Definition, str]:
    given, board = order.workflow, ""
    if order.goal is not None and order.board:
        raise InputError("Give a goal or the board, not both.")
    if given is None and (git.top / FILE).exists():
        given = str(git.top / FILE)
    definition = read_definition(Path(given)) if isinstance(given, str) else given or Definition(1)
    if order.board:
        board, own, left_out = read_board(git.top)
        if left_out:
            logging.getLogger("poimen").warning("Left out of the board: %s.", ", ".join(left_out))
        definition = replace(definition, phases=own)
    elif order.goal is not None:
        if not (goal := clean(order.goal).strip()) or len(goal) > 200_000:
            raise InputError("The goal must be some text, of up to 200,000 characters.")
        definition = replace(definition, phases=(Phase("main", (Step("goal", goal),)),))
    if not definition.phases:
        what = "The workflow has no steps" if given else f"There is no {FILE} in {git.top}"
        raise InputError(f"{what}. Give --goal or --board, or see `poimen init`.")
    return definition if order.phase is None else definition.narrowed(order.phase), board


def require_copies(definition: Definition, git: Git) -> None:
    for path in definition.copy:
        if not os.path.exists(git.top / path):
            raise InputError(f"`copy` names {path}, which is not in {git.top}.")
        if git.ask("--literal-pathspecs", "ls-files", "--", path):
            raise InputError(f"`copy` names {path}, which git tracks, so each worktree has it.")


def _parallel(count: object) -> int:
    if type(count) is not int or not 1 <= count <= MOST_PARALLEL:
        raise InputError(f"`parallel` is a whole number from 1 to {MOST_PARALLEL}, not {count!r}.")
    return count
