"""Statistics on the cost and success of runs, from Parquet snapshots of their logs.

Each function imports polars itself, so that a command that reads no statistics does not load it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_type_hints

from memory_pipeline.agents.providers.replay import ReplayProvider
from memory_pipeline.domain.agent_events import AgentStarted, CallAnswered
from memory_pipeline.domain.errors import disk_faults
from memory_pipeline.log import START
from memory_pipeline.system.files import atomic_writer, locked, write_atomically
from memory_pipeline.workflow.definition.schema import BudgetLimits
from memory_pipeline.workflow.state import run_state
from memory_pipeline.workflow.state.run_log import PLANS, RUNS, Damage, Run, all_runs, read_each
from memory_pipeline.workflow.state.run_state import AttemptState, RunState

if TYPE_CHECKING:
    import polars as pl

PLANNER = "_planner"

_MIN_SAMPLES, _MAX_RUNS, _MARGIN = 5, 200, 3
_TOKEN_BOUNDS, _MINUTE_BOUNDS = (200_000, 2_000_000), (15.0, 240.0)


class _AttemptRow(NamedTuple):
    run: str
    step: str
    attempt: int
    verdict: str
    tokens: int
    seconds: float
    cut_short: int
    is_scripted: bool


class _AgentRow(NamedTuple):
    run: str
    step: str
    attempt: int
    verdict: str
    model: str
    tokens: int
    seconds: float


def take_snapshot(run: Run) -> Path:
    """Write a run's Parquet snapshot unless it is up to date, and return its folder."""
    import polars as pl

    from memory_pipeline.snapshots.snapshot import Snapshot

    folder = run.folder("snapshots")
    with disk_faults(), locked(folder / "lock"):
        with run.refresh().reading() as state:
            position, attempts = run.position, list(_attempt_rows(run.name, state))
            agents = list(_agent_rows(run.name, state))
        if _is_current(folder, position.chain):
            return folder
        Snapshot(folder).write_events(run.log.read(START, position))
        for name, content in {
            "attempts": pl.DataFrame(attempts, get_type_hints(_AttemptRow), orient="row"),
            "agents": pl.DataFrame(agents, get_type_hints(_AgentRow), orient="row"),
        }.items():
            with atomic_writer(folder / f"{name}.parquet", durable=False) as file:
                content.write_parquet(file)
        write_atomically(folder / "chain", position.chain.encode(), durable=False)
    return folder


def suggested_limits(run: Run, *, planner: bool = False) -> BudgetLimits:
    """Return token and time limits of three times recent steps' 90th percentile, within bounds.

    A limit with under five samples is unset. `planner` samples the planner's calls instead.
    """
    project = run.folder("snapshots").parent.parent
    tables = project.glob("*/*/agents.parquet" if planner else f"{RUNS}/*/attempts.parquet")
    if not (files := sorted(tables, key=lambda file: file.parent.name)):
        return BudgetLimits()
    import polars as pl

    table = _read(files[-_MAX_RUNS:], _AgentRow if planner else _AttemptRow)
    if planner:
        table = table.filter(step=PLANNER).with_columns(step=pl.col("attempt"))
    else:
        table = table.filter(~pl.col("is_scripted"))
    steps = table.group_by("run", "step").agg(pl.sum("tokens"), pl.sum("seconds"))

    def bounded(values: pl.Series, bounds: tuple[float, float]) -> float | None:
        if len(values) < _MIN_SAMPLES:
            return None
        return min(max(_MARGIN * (values.quantile(0.9, "higher") or 0), bounds[0]), bounds[1])

    tokens = bounded(steps.filter(pl.col("tokens") > 0)["tokens"], _TOKEN_BOUNDS)
    minutes = bounded(steps["seconds"] / 60, _MINUTE_BOUNDS)
    return BudgetLimits(None, int(tokens) if tokens else None, minutes)


def project_statistics(home: Path, project: str) -> dict[str, Any]:
    """Return a project's attempts, approvals, tokens and time: in all, by step and by model."""
    import polars as pl

    runs = [*all_runs(home, project), *all_runs(home, project, PLANS)]
    damaged: list[Damage] = []
    folders = [_snapshot_of(run) for run in read_each(runs, _require_readable, damaged)]
    attempts = _read([folder / "attempts.parquet" for folder in folders], _AttemptRow)
    agents = _read([folder / "agents.parquet" for folder in folders], _AgentRow)
    approved, key = pl.col("verdict") == "approve", pl.struct("run", "step", "attempt")
    measures = {
        "attempts": key.filter(pl.col("verdict") != "").n_unique(),
        "approved": key.filter(approved).n_unique(),
        "tokens": pl.sum("tokens"),
        "seconds": pl.sum("seconds").round(1),
    }
    success = (pl.col("approved") / pl.col("attempts")).fill_nan(None).round(3)
    cut_short = {"cut_short": pl.sum("cut_short")}
    steps = attempts.group_by("step").agg(**measures, **cut_short, runs=pl.n_unique("run"))
    models = agents.group_by("model").agg(**measures)
    return {
        "project": project,
        "runs": sum(folder.parent.name == RUNS for folder in folders),
        "damaged": damaged,
        **attempts.select(**measures, **cut_short).with_columns(success=success).row(0, named=True),
        "steps": steps.with_columns(success=success).sort("step").to_dicts(),
        "models": models.with_columns(success=success).sort("model").to_dicts(),
    }


def _require_readable(run: Run) -> Run:
    """Load a run, to raise if it is damaged, unless its snapshot is up to date."""
    head = run.log.peek()
    return run if head and _is_current(run.folder("snapshots"), head.chain) else run.refresh()


def _snapshot_of(run: Run) -> Path:
    head, folder = run.log.peek(), run.folder("snapshots")
    return folder if head and _is_current(folder, head.chain) else take_snapshot(run)


def _is_current(folder: Path, chain: str) -> bool:
    import polars as pl

    with suppress(OSError, pl.exceptions.PolarsError):
        for name in ("events", "attempts", "agents"):
            pl.read_parquet_schema((folder / f"{name}.parquet").read_bytes())
        return (folder / "chain").read_text() == chain
    return False


def _read(files: list[Path], kind: type) -> pl.DataFrame:
    """Concatenate Parquet files, skipping damaged ones, since a snapshot can be made again."""
    import polars as pl

    tables = [pl.DataFrame(schema=get_type_hints(kind))]
    for file in files:
        with suppress(OSError, pl.exceptions.PolarsError):
            tables.append(pl.read_parquet(file.read_bytes(), schema=tables[0].schema))
    return pl.concat(tables)


def _own_attempts(state: RunState) -> Iterator[AttemptState]:
    attempts = (attempt for step in state.steps.values() for attempt in step.attempts)
    return (attempt for attempt in attempts if attempt.name not in state.inherited)


def _attempt_rows(run: str, state: RunState) -> Iterator[_AttemptRow]:
    for attempt in _own_attempts(state):
        calls, spent = state.calls_of(attempt.agents), run_state.spent_by([attempt], state)
        verdict = attempt.judged.verdict if attempt.judged else ""
        handed = {id for call in calls if isinstance(call, CallAnswered) for id in call.lessons}
        helped = set(attempt.learned.worked if attempt.learned else ())
        helped |= handed if verdict == "approve" else set()
        is_scripted = any(getattr(call, "model", "") == ReplayProvider.name for call in calls)
        place = run, attempt.started.step, attempt.started.attempt
        cost = spent.spent_tokens, spent.spent_seconds
        yield _AttemptRow(*place, verdict, *cost, len(helped), is_scripted)


def _agent_rows(run: str, state: RunState) -> Iterator[_AgentRow]:
    attempts = {name: attempt for attempt in _own_attempts(state) for name in attempt.agents}
    for name, agent in state.agents.items():
        step, second, *_ = name.split("/")
        started = agent.events[0]
        if not isinstance(started, AgentStarted) or f"{step}/{second}" in state.inherited:
            continue
        number = int(second) if second.isdigit() else 0
        judged = attempts[name].judged if name in attempts else None
        verdict = judged.verdict if judged else ""
        spent = run_state.budget_for(BudgetLimits(), state, [name])
        cost = spent.spent_tokens, spent.spent_seconds
        yield _AgentRow(run, step, number, verdict, started.model, *cost)
