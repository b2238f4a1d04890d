"""Run a workflow in a process that is killed right after one of its events."""

import os
import signal

from memory_pipeline.prompts import registry
from memory_pipeline.workflow.engine import attempt
from memory_pipeline.workflow.state.run_log import Run
from tests.support.shop import rendering_once

# Loaded once, by the server that these processes are forked from.
PRELOADED = [__name__, "anthropic.resources", "anyio._backends._asyncio", "httpcore2", "jsonschema"]


def run_until_killed(shop, seq, env, renders):
    os.environ.clear()
    os.environ.update(env)
    registry.render, attempt.BACKOFF, record = rendering_once(renders), (0,), Run.record

    def record_and_die(run, *events):
        record(run, *events)
        if run.position.seq >= seq:
            os.kill(os.getpid(), signal.SIGKILL)

    Run.record = record_and_die
    shop.run()
