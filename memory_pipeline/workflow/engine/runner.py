"""Conduct a run: check the base, run each phase, and conclude."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from memory_pipeline.skills.stages import APPROVED_STAGES
from memory_pipeline.system.processes import Deadline, Stopped
from memory_pipeline.workflow.definition.schema import Phase
from memory_pipeline.workflow.engine import gates, scheduler
from memory_pipeline.workflow.engine.context import Engine
from memory_pipeline.workflow.engine.memory_feedback import learn_skills_registry
from memory_pipeline.workflow.engine.verifiers import (
    criteria_of,
    distinct_commands,
    verify_in_scratch_worktree,
)
from memory_pipeline.workflow.engine.worktree_setup import SetupError, failure_excerpt
from memory_pipeline.workflow.git.repository import GitError
from memory_pipeline.workflow.reports import statistics
from memory_pipeline.workflow.state import events as e

_CANNOT_RUN = (126, 127)


def run_workflow(engine: Engine, run_phase: Callable[[Phase], object] | None = None) -> None:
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
            clean_up_cancelled(Engine(engine.run, engine.ports))
    finally:
        with suppress(OSError):
            engine.checkouts.folder.rmdir()


def clean_up_cancelled(engine: Engine) -> None:
    """After a cancellation, in an engine that has not been stopped."""
    with suppress(Stopped), engine.working():
        for step in engine.state.at("cancelled"):
            gates.run_step_gate(engine, step, "cancelled.enter")
            if step.attempts:
                engine.checkouts.retire(step.step.id, step.attempt.started.base)


def _conduct_phase(engine: Engine, phase: Phase) -> None:
    scheduler.run_phase(engine, phase)
    statistics.take_snapshot(engine.run)


def _work(engine: Engine, run_phase: Callable[[Phase], object]) -> str:
    """Why the run cannot go on, if that is not told by its steps."""
    try:
        learn_skills_registry(engine)
        if not engine.state.base:
            _check_base(engine)
        for occurrence in list(engine.state.occurrences.values()):
            gates.start_background(engine, occurrence)
        scheduler.admit_to_backlog(engine)
        for phase in engine.state.definition.phases:
            if scheduler.has_work(engine, phase) and not engine.is_halted():
                run_phase(phase)
    except (SetupError, scheduler.PlanningError) as error:
        return str(error)
    engine.await_background()
    return ""


def _check_base(engine: Engine) -> None:
    """Before any model is paid: does the setup work, and can the verifiers run?"""
    definition, base = engine.state.definition, engine.state.started.base
    in_rubrics = (
        replace(check, run=one.run, rubric=None) for check, one in criteria_of(definition)
    )
    commands = distinct_commands([*in_rubrics, *definition.checks()])
    results: tuple[e.Checked, ...] = ()
    if commands or definition.setup:
        try:
            results = verify_in_scratch_worktree(
                engine, commands, base, base, Deadline(math.inf, engine.stop)
            )
        except GitError as error:
            raise SetupError(str(error)) from error
    sandbox = engine.confinement.sandbox()
    if sandbox.is_on and not all(result.passed for result in results):
        logging.getLogger("poimen").warning(
            f"A verifier fails before any work, in the sandbox: {sandbox.describe()}. If it passes "
            "outside, stop and give it what it lacks by `sandbox_reads` or `sandbox_network`."
        )
    for one in (one for one in results if one.status in _CANNOT_RUN):
        output = engine.run.blobs.text(one.evidence)
        # A step's own verifier may be a script that the step is to write.
        if "command not found" in output or one.name in (check.run for check in definition.verify):
            said = failure_excerpt(engine, output)
            raise SetupError(f"The verifier `{one.name}` cannot run. {one.summary} {said}")
    engine.record(e.BaseChecked(results))


def _conclusion(engine: Engine, reason: str) -> e.RunEnded:
    failed = [step.step.id for step in engine.state.at("failed")]
    if not reason and len(engine.state.at(*APPROVED_STAGES)) == len(engine.state.steps):
        fired = (one for one in engine.state.occurrences.values() if one.result == "held")
        held = [
            one.pinned.step for one in fired if one.pinned.requirement.trigger == "review.enter"
        ]
        notice = f"A Skill at review.enter holds {', '.join(held)}. See `poimen skills runs`."
        return e.RunEnded("review", notice if held else "")
    return e.RunEnded("failed", reason or f"Failed: {', '.join(failed)}.")
