from functools import partial

from prefect import flow
from prefect.client.schemas.objects import State

from memory_pipeline.orchestration.flow_launcher import HELD_ENGINE
from memory_pipeline.workflow.engine.scheduler import run_phase
from memory_pipeline.workflow.reports.status import status_of
from tasks import reports
from tasks import workflow as stages


@flow(name="phase", flow_run_name="{id}", persist_result=False)
def phase(run: str, id: str) -> State[None]:
    """Run one phase of a workflow, with a task for each step. It is a subflow of `workflow`."""
    engine = HELD_ENGINE.get()
    [wanted] = (declared for declared in engine.state.definition.phases if declared.id == id)
    with stages.cancellable(engine.run):
        run_phase(engine, wanted, partial(stages.ignoring_failure, stages.step))
    stages.snapshot(engine)
    steps = [step.id for step in wanted.steps]
    reports.run(status_of(engine.run, is_ours=True), id, steps)
    return stages.final_state(stages.outcome(engine, steps), run)
