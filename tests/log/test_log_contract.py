"""What every `EventLog` does."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_pipeline import StoreError
from memory_pipeline.log import START
from memory_pipeline.log.file_log import FileLog


@pytest.fixture(params=[8 << 20, 600], ids=["one segment", "many segments"])
def open_log(request, tmp_path):
    return lambda name="log": FileLog(tmp_path / name, segment_bytes=request.param)


def events(*numbers):
    return [("Counted", json.dumps({"n": n}).encode()) for n in numbers]


def numbers(entries):
    return [json.loads(entry.data)["n"] for entry in entries]


def test_a_new_log_is_empty_and_leaves_no_trace(open_log, tmp_path):
    assert (open_log().peek(), list(open_log().read())) == (START, [])
    assert not (tmp_path / "log").exists()


def test_events_come_back_in_order_from_any_position(open_log):
    entries = [entry for n in range(0, 12, 2) for entry in open_log().append(events(n, n + 1))]
    log = open_log()
    assert list(log.read()) == entries
    assert log.head() == log.peek() == entries[-1].position
    for done, entry in enumerate(entries, 1):
        assert entry.seq == done
        assert list(log.read(after=entry.position)) == entries[done:]
        assert list(log.read(until=entry.position)) == entries[:done]


def test_a_position_from_another_log_is_refused(open_log):
    ours, theirs = open_log("ours"), open_log("theirs")
    for n in range(4):
        ours.append(events(n))
    for n in range(8):
        [foreign] = theirs.append(events(n))
        with pytest.raises(StoreError, match="another log"):
            list(ours.read(after=foreign.position))


def test_batches_of_concurrent_writers_stay_whole_for_concurrent_readers(open_log):
    def work(n):
        open_log().append(events(n, n, n))
        return numbers(open_log().read())

    with ThreadPoolExecutor(8) as pool:
        views = list(pool.map(work, range(60)))
    final = numbers(open_log().read())
    assert sorted(final[::3]) == list(range(60))
    assert final[::3] == final[1::3] == final[2::3]
    assert all(len(view) % 3 == 0 and view == final[: len(view)] for view in views)


def test_the_lock_makes_a_decision_and_its_append_one_step(open_log):
    def count_up(_):
        log = open_log()
        with log.lock():
            log.append(events(log.head().seq))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count_up, range(40)))
    assert numbers(open_log().read()) == list(range(40))
