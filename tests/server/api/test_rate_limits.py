import gc
import time
from typing import get_args

import pytest
from limits.storage.memory import Entry, MemoryStorage

from memory_pipeline.config.settings import Settings
from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import RateLimitError
from memory_pipeline.memory.operations import RateLimit
from memory_pipeline.server.api import rate_limits as module
from memory_pipeline.server.api.rate_limits import RateLimits
from tests.support import eventually
from tests.support.clock import Clock, at_once

CALLER = Caller("one", "builder", {})


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


def wait_for(limits, caller=CALLER, project="shop", kind="ingest"):
    try:
        limits.count(caller, project, kind)
    except RateLimitError as error:
        return error.retry_after
    return 0


def alive(kind):
    gc.collect()
    return sum(type(instance) is kind for instance in gc.get_objects())


@pytest.mark.parametrize("kind", get_args(RateLimit))
def test_each_kind_has_its_setting_which_the_refusal_names(kind):
    limits = RateLimits(Settings(**{f"limit_{kind}": 2}))
    assert [wait_for(limits, kind=kind) for _ in range(3)] == [0, 0, 3600]
    with pytest.raises(RateLimitError, match=f"{kind} limit of 2 an hour.* limit_{kind} "):
        limits.count(CALLER, "shop", kind)


def test_callers_projects_and_kinds_are_counted_apart():
    limits = RateLimits(Settings(limit_ingest=1, limit_query=1))
    assert [wait_for(limits), wait_for(limits, CALLER._replace(name="renamed"))] == [0, 3600]
    assert wait_for(limits, CALLER._replace(id="two")) == 0
    assert wait_for(limits, project="blog") == 0
    assert wait_for(limits, kind="query") == 0


def test_the_hour_moves_and_refusals_do_not_count(clock):
    limits = RateLimits(Settings(limit_ingest=2))
    waits = []
    for seconds in (0, 1000, 0.5, 2599.25, 0.25, 0.5, 0, 1000):
        clock.skip(seconds)
        waits.append(wait_for(limits))
    assert waits == [0, 0, 2600, 1, 1, 0, 1000, 0]


@pytest.mark.parametrize("remembered", [module.MAX_EXACT_LIMIT, 10])
def test_the_count_is_exact_under_concurrency(monkeypatch, remembered):
    monkeypatch.setattr(module, "MAX_EXACT_LIMIT", remembered)
    limits = RateLimits(Settings())
    waits = at_once(lambda: wait_for(limits), 2000)
    assert waits.count(0) == 100
    assert max(waits) <= 3600


@pytest.mark.slow
def test_a_huge_limit_keeps_nothing_for_each_request():
    limits, before = RateLimits(Settings(limit_ingest=10**9)), alive(Entry)
    assert not any(wait_for(limits) for _ in range(5000))
    assert alive(Entry) <= before


@pytest.mark.slow
def test_idle_windows_are_dropped(clock):
    limits, before = RateLimits(Settings()), alive(MemoryStorage)
    for number in range(200):
        limits.count(CALLER, f"project-{number}", "query")
    clock.skip(3601)
    limits.count(CALLER, "shop", "query")
    assert eventually(lambda: alive(MemoryStorage) <= before + 1, 30)
