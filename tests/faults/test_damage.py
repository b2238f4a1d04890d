"""Truncate each kind of stored file at every byte, and corrupt every byte of it."""

import json
import time
from contextlib import suppress
from itertools import permutations

import pytest

from memory_pipeline import StoreError
from memory_pipeline.domain.records import sha256
from memory_pipeline.log.blobs import FileBlobs
from memory_pipeline.log.file_log import FileLog, all_entries, archive_events
from memory_pipeline.log.hash_chain import amend_entry, decode_line, encode_line
from tests.support import write

EVENT = ("Noted", b'{"port":8081}')
SEALED, LATEST = "000000000004-000000000006.jsonl", "latest.jsonl"


def cuts(whole):
    return ((at, whole[:at]) for at in range(len(whole)))


def changes(whole, new):
    for at, old in enumerate(whole):
        if new(old) != old:
            yield at, whole[:at] + bytes([new(old)]) + whole[at + 1 :]


HARMS = {
    "cut": cuts,
    "low bit": lambda whole: changes(whole, lambda byte: byte ^ 1),
    "every bit": lambda whole: changes(whole, lambda byte: byte ^ 255),
    "zero": lambda whole: changes(whole, lambda _: 0),
    "line end": lambda whole: changes(whole, lambda _: 10),
}
each_harm = pytest.mark.parametrize(
    "harm",
    [
        pytest.param(harm, id=name, marks=() if name == "low bit" else pytest.mark.slow)
        for name, harm in HARMS.items()
    ],
)


def put(path, content):
    """Overwrite a file in place, since emptying it first makes some file systems fsync it."""
    with open(path, "r+b") as file:
        file.truncate(file.write(content))


@pytest.fixture
def log(disk):
    """Three segments, each with batches of one and two events, and an amended last line."""
    log = FileLog(disk.top / "log", segment_bytes=700)
    for size in [1, 2] * 3:
        log.append([EVENT] * size)
    for path in log.folder.glob("*.jsonl"):
        *others, last = path.read_bytes().splitlines(keepends=True)
        path.chmod(0o600)
        put(path, b"".join([*others, encode_line(amend_entry(decode_line(last), b"{}"))]))
    return FileLog(log.folder)


@each_harm
@pytest.mark.parametrize("name", [SEALED, LATEST])
def test_damage_to_a_segment_is_an_error_that_names_its_file_and_line(log, name, harm):
    whole = (path := log.folder / name).read_bytes()
    for at, damaged in harm(whole):
        put(path, damaged)
        line = whole.count(b"\n", 0, at) + 1
        lines = f"[{line}2]" if harm is cuts and line == 3 else line  # Or where its batch starts.
        with pytest.raises(StoreError, match=rf"{name}, line {lines}\b"):
            list(log.read())


@pytest.mark.slow
@each_harm
def test_a_writer_that_meets_damage_leaves_a_log_that_can_be_mended(log, harm):
    entries, path, mark = list(log.read()), log.folder / LATEST, log.folder / "acknowledged"
    whole, marked = path.read_bytes(), mark.read_bytes()
    for _, damaged in harm(whole):
        put(path, damaged)
        put(mark, marked)
        added = []
        with suppress(StoreError):
            added = log.append([EVENT])
        assert path.read_bytes() == damaged + b"".join(map(encode_line, added))
        if added:
            put(path, whole + encode_line(*added))
            assert list(log.read()) == entries + added
    assert log.torn_writes() == []


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["low bit", "line end"])
def test_a_changed_byte_is_damage_even_if_nothing_says_what_was_acknowledged(log, harm):
    (log.folder / "acknowledged").unlink()
    for _, damaged in HARMS[harm]((path := log.folder / LATEST).read_bytes()):
        put(path, damaged)
        with pytest.raises(StoreError, match=LATEST):
            log.head()


def test_zeros_in_the_data_of_an_earlier_batch_are_not_taken_for_a_power_cut(log):
    (log.folder / "acknowledged").unlink()
    put(path := log.folder / LATEST, path.read_bytes().replace(b"8081", bytes(4), 1))
    with pytest.raises(StoreError, match=f"{LATEST}, line 1"):
        log.head()


def test_zeros_over_the_end_of_a_batch_do_not_join_it_to_the_next(disk):
    log = FileLog(disk.top)
    log.append([EVENT] * 2), log.append([EVENT])
    (log.folder / "acknowledged").unlink()
    put(path := log.folder / LATEST, path.read_bytes().replace(b'"left":0', bytes(8), 1))
    with pytest.raises(StoreError, match=f"{LATEST}, line 2"):
        log.head()


def test_a_segment_that_is_sealed_while_another_is_missing_fits_its_return(disk):
    log = FileLog(disk.top, segment_bytes=1)
    entries = [*log.append([EVENT]), *log.append([EVENT]), *log.append([EVENT])]
    away = (missing := log.folder / "000000000002-000000000002.jsonl").rename(disk.top / "away")
    entries += log.append([EVENT])
    away.rename(missing)
    assert list(log.read()) == entries


@each_harm
def test_damage_to_the_note_of_what_was_acknowledged_is_mended(log, harm):
    entries, whole = list(log.read()), (mark := log.folder / "acknowledged").read_bytes()
    for _, damaged in harm(whole):
        put(mark, damaged)
        assert (list(log.read()), log.head()) == (entries, entries[-1].position)
        assert mark.read_bytes() == whole


@pytest.mark.slow
def test_a_write_that_was_cut_at_any_byte_is_set_aside_whole(log, caplog):
    entries, path, mark = list(log.read()), log.folder / LATEST, log.folder / "acknowledged"
    whole, marked = path.read_bytes(), mark.read_bytes()
    batch = b"".join(map(encode_line, log.append([EVENT, EVENT])))
    for _, torn in list(cuts(batch))[1:]:
        put(path, whole + torn)
        put(mark, marked)
        assert list(log.read()) == entries
        added = log.append([EVENT])
        assert list(log.read()) == entries + added
        [aside] = log.torn_writes()
        assert (aside.read_bytes(), str(aside) in caplog.messages[-1]) == (torn, True)
        aside.unlink()


def require_same_or_refused(path, harm, read):
    """Assert that each damage is reported or harmless, as it is in an archive's timestamp."""
    expected = read()
    for at, damaged in harm(path.read_bytes()):
        put(path, damaged)
        try:
            assert read() == expected, at
        except StoreError as error:
            assert "from a backup" in str(error)  # noqa: PT017


@each_harm
@pytest.mark.parametrize("name", ["*.gz", "start"])
def test_damage_to_archived_events_is_an_error(log, name, harm):
    archive_events(log, time.time() + 60)
    [path] = log.folder.glob(name)
    require_same_or_refused(path, harm, lambda: list(all_entries(log)))


@each_harm
@pytest.mark.parametrize("is_archived", [False, True], ids=["alone", "archived"])
def test_damage_to_a_blob_is_an_error(disk, is_archived, harm):
    def read():
        with blobs.open(reference) as file:
            return file.read()

    blobs = FileBlobs(disk.top)
    reference = blobs.put("run/reply", b"The port is 8081.")
    blobs.archive(time.time() + 60 if is_archived else 0)
    [path] = disk.top.glob("run/[!.]*")
    require_same_or_refused(path, harm, read)


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("harm", [lambda _: b"", lambda whole: whole.replace(b"\x1f\x8b", b"??")])
def test_verify_reads_every_blob(memory, store, is_archived, harm):
    memory.add("A note.")
    blobs = FileBlobs(store.folder("blobs") / "runs")
    blobs.put("run/reply", b"The port is 8081.")
    blobs.archive(time.time() + 60 if is_archived else 0)
    assert memory.verify().ok
    [path] = blobs.folder.glob("run/[!.]*")
    path.write_bytes(harm(path.read_bytes()))
    [problem] = memory.verify().problems
    assert problem.startswith(f"{path} is damaged")


def test_verify_misses_a_blob_that_a_run_names(memory, store):
    reference = FileBlobs(store.folder("blobs") / "runs").put("r1/T0.1/reply", b"Done.")
    data = json.dumps({"receipt": reference}).encode()
    FileLog(store.folder("log") / "runs/r1").append([("CallAnswered", data)])
    assert memory.verify().ok
    (store.folder("blobs") / f"runs/{reference}.gz").unlink()
    assert f"{reference}.gz is missing" in memory.verify().problems[0]


def test_verify_holds_the_original_of_a_skill_to_its_hash(memory, store):
    memory.add("A note.")
    original = write(store.folder("blobs") / "imported", {sha256("Be tidy."): "Be tidy."})
    assert memory.verify().ok
    write(original, {sha256("Be tidy."): "Be tiny."})
    assert f"{sha256('Be tidy.')} is damaged" in memory.verify().problems[0]


def test_a_damaged_archive_hides_no_blob_of_another(disk):
    blobs, references = FileBlobs(disk.top), {}
    for _ in range(2):
        reference = blobs.put("run/reply", b"A reply.")
        blobs.archive(time.time() + 60)
        [new] = {*disk.top.rglob("*.zip")} - references.keys()
        references[new] = reference
    for damaged, sound in permutations(references):
        whole = damaged.read_bytes()
        put(damaged, b"")
        with blobs.open(references[sound]) as file:
            assert file.read() == b"A reply."
        put(damaged, whole)
