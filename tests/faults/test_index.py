"""Damage to the index loses no write, and an intact index hides no damage to the log."""

import re
import resource
import shutil
from contextlib import contextmanager, suppress

import pytest

from memory_pipeline import StoreError
from memory_pipeline.log.file_log import FileLog
from memory_pipeline.memory.admin.parity import needs_repair
from tests.faults.disk import dies
from tests.faults.operations import ERROR, Rebuild
from tests.faults.power_loss import image_of, restore
from tests.support import texts

PAGE = 4096


def answers(memory):
    return texts(memory.query("port")), [match.fix for match in memory.lookup(ERROR)]


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize(("room", "place"), [(100_000, "latest.jsonl"), (600_000, "index")])
def test_a_write_that_the_kernel_refuses_is_a_clear_error_and_loses_nothing(memory, room, place):
    kept = memory.add("Acknowledged.").id
    memory.close()
    long = "\n\n".join(f"Paragraph {n} of a note that will not fit." for n in range(5000))
    with files_of_at_most(room), pytest.raises(StoreError, match=f"{place}.*free space"):
        memory.add(long)
    assert (memory.show(kept).state, memory.verify().ok) == ("live", True)
    assert bool(memory.query("paragraph", mode="lexical")) == (place == "index")


@pytest.mark.slow
def test_a_lost_page_of_the_index_is_reported_or_harmless_and_a_rebuild_mends_it(
    disk, memory, home
):
    memory.add("The port is 8081.")
    memory.teach(ERROR, "Install PyYAML.")
    expected = answers(memory)
    memory.close()
    [name], image = [str(path.relative_to(home)) for path in home.rglob("*.sqlite")], image_of(home)
    whole = image[name]
    for at in range(0, len(whole), PAGE):
        restore(image | {name: whole[:at] + bytes(PAGE) + whole[at + PAGE :]}, home)
        if memory.verify().ok:
            assert answers(memory) == expected
        else:
            with suppress(StoreError):
                assert answers(memory) == expected
            assert memory.rebuild().swapped
            assert (answers(memory), memory.verify().ok) == (expected, True)
        memory.close()


@pytest.mark.parametrize("kept", [0, -9, None], ids=["emptied", "cut", "deleted"])
def test_a_log_that_lost_its_end_is_refused_with_no_index_to_tell(
    memory, store, home, kept, caplog
):
    memory.add("First.")
    memory.add("Second.")
    memory.close()
    shutil.rmtree(home / "index")
    latest = home / "log/shop/learn/latest.jsonl"
    latest.unlink() if kept is None else latest.write_bytes(latest.read_bytes()[:kept])
    assert re.search("lost events.*\n.*mem rebuild --project shop", memory.verify().problems[0])
    for use in (
        lambda: memory.query("first"),
        lambda: memory.add("Third."),
        lambda: memory.rebuild(dry_run=True),
        lambda: needs_repair(store),
    ):
        with pytest.raises(StoreError, match="lost events"):
            use()
    rebuilt = memory.rebuild()
    assert rebuilt.records == bool(kept)
    assert f"without its events {3 if kept else 1} to 4" in rebuilt.degraded[0]
    assert rebuilt.degraded[0] in caplog.text
    assert memory.verify().ok


def test_a_log_that_lost_the_audit_of_a_purge_is_sound_once_that_is_accepted(memory, home):
    memory.add("The word is zq7wombat9phone."), memory.add("Kept.")
    memory.purge(matching="zq7wombat9phone")
    latest = home / "log/shop/learn/latest.jsonl"
    latest.write_bytes(latest.read_bytes()[:-40])
    assert memory.rebuild().degraded
    assert (memory.verify().problems, texts(memory.query("word"))) == ([], ["Kept."])


def test_damage_to_one_stream_does_not_hide_anothers(memory, home):
    memory.add("Acknowledged.")
    FileLog(home / "log/shop/skills").append([("Noted", b"{}")])
    for latest in home.glob("log/shop/*/latest.jsonl"):
        latest.write_bytes(b"")
    learn, skills = memory.verify().problems
    assert "shop/learn/latest.jsonl" in learn
    assert f"delete {home}/log/shop/skills/acknowledged" in skills


def test_a_damaged_index_does_not_make_the_nightly_repair_accept_a_loss(memory, store, home):
    memory.add("Acknowledged.")
    memory.close()
    for file in (*home.rglob("*.sqlite"), home / "log/shop/learn/latest.jsonl"):
        file.write_bytes(b"garbage " * 99 if file.suffix == ".sqlite" else b"")
    with pytest.raises(StoreError, match="lost events"):
        needs_repair(store)


@pytest.mark.parametrize("name", ["learn", "skills", "runs/first"])
def test_a_stream_whose_only_file_is_gone_is_still_known_and_reported(memory, home, name):
    memory.add("Acknowledged.")
    if name != "learn":
        FileLog(home / "log/shop" / name).append([("Noted", b"{}")])
    (home / "log/shop" / name / "latest.jsonl").unlink()
    assert memory.projects() == ["shop"]
    assert f"lost events at {home}/log/shop/{name}/" in memory.verify().problems[0]


@pytest.mark.parametrize("end", [b"", b"\x0b", b"\0"])
def test_a_rebuild_does_not_give_up_a_batch_for_its_last_line_end(memory, home, end):
    memory.add("Acknowledged.")
    latest = home / "log/shop/learn/latest.jsonl"
    latest.write_bytes(latest.read_bytes()[:-1] + end)
    with pytest.raises(StoreError, match="line 2: it lacks its line end"):
        memory.rebuild()


def test_the_next_rebuild_clears_away_what_a_killed_one_left(disk):
    (rebuild := Rebuild(disk.top)).prepare()
    start = image_of(disk.top)
    with disk.stepping(lambda step: None):
        rebuild.run()
    swap = next(s for s in disk.steps if s.kind == "rename" and s.path.endswith("draft.sqlite"))
    restore(start, disk.top)
    with disk.stepping(dies(swap.number + 1)), pytest.raises(StoreError):
        rebuild.run()
    assert len(list(disk.top.rglob("*.sqlite"))) == 2
    rebuild.run()
    assert (len(list(disk.top.rglob("*.sqlite"))), list(disk.top.rglob("work/*"))) == (1, [])
