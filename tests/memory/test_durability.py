"""Real processes, really killed, and a disk that really refuses."""

import resource
import signal
import subprocess
import sys

import pytest

from tests.support import mem, run

WRITER = """
import os, signal, sys
from memory_pipeline import Memory
from memory_pipeline.log.stream import FileLog

name, fate = sys.argv[1:]

def die_in_mid_write(log, batch, write=FileLog._write):
    write(log, batch[: len(batch) * 2 // 3] if fate == "torn" else batch)
    os.kill(os.getpid(), signal.SIGKILL)

with Memory(project="shop") as memory:
    for n in range(10):
        if n == 5 and fate != "lives":
            FileLog._write = die_in_mid_write
        for added in memory.add_many({"text": f"Writer {name} {n}{half}"} for half in "ab"):
            print(added.id, flush=True)
"""


@pytest.mark.parametrize(("fate", "unacknowledged"), [("torn", 0), ("unindexed", 2)])
def test_eight_writers_lose_nothing_when_one_is_killed_in_mid_write(memory, fate, unacknowledged):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, str(n), how], stdout=subprocess.PIPE, text=True
        )
        for n, how in enumerate([fate, *["lives"] * 7])
    ]
    acknowledged = [id for writer in writers for id in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL, *[0] * 7]
    assert [memory.show(id).state for id in acknowledged] == ["live"] * 150
    verified = memory.verify()
    assert (verified.ok, len(verified.warnings)) == (True, fate == "torn")
    report = memory.rebuild()
    assert (report.parity.ok, report.drift.ok, report.records) == (True, True, 150 + unacknowledged)


@pytest.mark.parametrize(("room", "place"), [(100_000, "latest.jsonl"), (600_000, "index")])
def test_a_full_disk_is_a_clear_error_and_loses_nothing(room, place):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    kept = mem("add", "Acknowledged.")["id"]
    long = "\n\n".join(f"Paragraph {n} of a note that will not fit." for n in range(7000)).encode()
    refused = run("mem", "add", "-", input=long, status=3, preexec_fn=limit_file_size)
    assert place in refused.stderr
    assert "free space" in refused.stderr
    assert mem("show", kept)["state"] == "live"
    assert mem("verify")["ok"]


def test_a_killed_rebuild_leaves_the_live_index_and_the_next_one_cleans_up(memory, home):
    memory.add("Acknowledged.")
    script = """
import os
from memory_pipeline import Memory
from memory_pipeline.index.sqlite.folder import IndexFolder
IndexFolder._make_live = lambda *_: os.kill(os.getpid(), 9)
Memory(project="shop").rebuild()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert memory.query("acknowledged")[0].text == "Acknowledged."
    assert memory.rebuild().swapped
    assert (len(list(home.rglob("*.sqlite"))), list(home.glob("snapshots/shop/work/*"))) == (1, [])
