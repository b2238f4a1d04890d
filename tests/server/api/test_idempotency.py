import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from memory_pipeline.domain.access import Caller
from memory_pipeline.domain.errors import ConflictError, InputError, ServiceError, StoreError
from memory_pipeline.server.api.idempotency import LIFETIME, IdempotencyKeys
from tests.support import every_file, write
from tests.support.clock import Clock, at_once

CALLER = Caller("one", "builder", {})

OTHER_SERVER = """
import sys
from pathlib import Path
from memory_pipeline.domain.access import Caller
from memory_pipeline.server.api.idempotency import IdempotencyKeys

with IdempotencyKeys(Path(sys.argv[1])).once(Caller("two", "builder", {}), "shop", "key"):
    print("inside", flush=True)
    input()
print("done", flush=True)
input()
"""


@pytest.fixture
def keys(home):
    return IdempotencyKeys(home)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


def runs(keys, key="key", caller=CALLER, project="shop"):
    try:
        with keys.once(caller, project, key):
            return True
    except ConflictError:
        return False


@contextmanager
def other_server_in_a_block(home):
    command = [sys.executable, "-c", OTHER_SERVER, home]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as holder:
        try:
            assert holder.stdout.readline() == b"inside\n"
            yield holder
        finally:
            holder.kill()


def test_a_key_belongs_to_a_name_and_a_project(keys):
    assert [runs(keys), runs(keys), runs(keys, "KEY")] == [True, False, True]
    assert not runs(keys, caller=CALLER._replace(id="a renewed token"))
    assert runs(keys, caller=CALLER._replace(name="reviewer"))
    assert runs(keys, project="blog")
    assert runs(keys, "ey", project="shopk")


@pytest.mark.parametrize("key", ["../../outside", "\0", "\udcff", "é" * 255], ids=range(4))
def test_any_text_is_a_key_and_stays_private(home, keys, key):
    assert [runs(keys, key), runs(keys, key)] == [True, False]
    assert {path.parent.name for path in every_file(home.parent)} == {"server", "idempotency"}
    assert {path.stat().st_mode & 0o777 for path in home.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("key", ["", " ", "x" * 256], ids=range(3))
def test_an_empty_or_long_key_is_bad_input(keys, key):
    with pytest.raises(InputError, match="1 to 255"):
        runs(keys, key)


def test_a_key_lasts_a_day_from_its_write(home, keys, clock):
    assert runs(keys)
    clock.skip(LIFETIME - 1)
    assert not runs(keys)
    assert not runs(IdempotencyKeys(home))
    clock.skip(1)
    assert [runs(keys), runs(keys)] == [True, False]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt, ConflictError])
def test_a_block_that_raises_leaves_its_key_unused(keys, error):
    with pytest.raises(error), keys.once(CALLER, "shop", "key"):
        raise error
    assert runs(keys)


@pytest.mark.parametrize("failures", [0, 7])
def test_of_many_requests_exactly_one_writes(keys, failures):
    attempts = []

    def request():
        with keys.once(CALLER, "shop", "key"):
            attempts.append(None)
            time.sleep(0.01)
            if len(attempts) <= failures:
                raise ServiceError

    outcomes = [type(outcome) for outcome in at_once(request)]
    assert len(attempts) == failures + 1
    assert outcomes.count(ServiceError) == failures
    assert outcomes.count(ConflictError) == 39 - failures


def test_a_retry_takes_over_from_a_process_that_is_killed_in_the_block(home, keys):
    with ThreadPoolExecutor() as pool, other_server_in_a_block(home) as other:
        retry = pool.submit(runs, keys)
        assert runs(keys, "another key")
        assert not retry.done()
        other.kill()
        assert retry.result()


def test_a_key_outlives_a_process_that_is_killed_after_the_block(home, keys):
    with ThreadPoolExecutor() as pool, other_server_in_a_block(home) as other:
        retry = pool.submit(runs, keys)
        other.stdin.write(b"\n")
        assert other.stdout.readline() == b"done\n"
        other.kill()
        assert not retry.result()
    assert not runs(IdempotencyKeys(home))


def test_expired_keys_are_pruned_but_not_a_live_or_a_running_one(home, keys, clock):
    assert all(runs(keys, f"old {number}") for number in range(5))
    with keys.once(CALLER, "shop", "running"):
        clock.skip(LIFETIME - 10)
        assert runs(keys, "live")
        clock.skip(7200)
        assert runs(keys, "new")
    assert len(every_file(home / "server/idempotency")) == 3
    assert not any(runs(keys, key) for key in ("running", "live", "new"))


def test_a_folder_that_cannot_be_made_is_a_fault_of_the_store(home, keys):
    write(home, {"server/idempotency": "a file"})
    with pytest.raises(StoreError, match="idempotency"):
        runs(keys)


def test_a_full_disk_is_a_fault_of_the_store(keys, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(StoreError, match="No space"), keys.once(CALLER, "shop", "key"):
        monkeypatch.setattr(os, "fsync", full)
