"""What holds for every `BlobStore`."""

import os
from io import BytesIO

import pytest

from memory_pipeline import InputError, StoreError
from memory_pipeline.log.blobs import FileBlobs


@pytest.fixture
def blobs(home):
    return FileBlobs(home / "blobs")


def content_of(blobs, reference):
    with blobs.open(reference) as file:
        return file.read()


@pytest.mark.parametrize("content", [b"", b"\0\xff\r\n", os.urandom(3 << 20)], ids=len)
def test_content_comes_back_exact(blobs, content):
    references = [blobs.put("run/reply", content), blobs.put("run/reply", BytesIO(content))]
    assert [content_of(blobs, reference) for reference in references] == [content, content]


def test_a_name_used_twice_keeps_both(blobs):
    first, second = blobs.put("reply", b"1"), blobs.put("reply", b"2")
    assert first.startswith("reply")
    assert (content_of(blobs, first), content_of(blobs, second)) == (b"1", b"2")


@pytest.mark.parametrize("name", ["../up", "/top", "a/../../b", "a//b", "a\0"])
def test_a_name_cannot_lead_outside(blobs, name):
    with pytest.raises(InputError):
        blobs.put(name, b"")
    with pytest.raises(InputError):
        content_of(blobs, name)


def test_files_are_private_and_compressed(blobs):
    blobs.put("run/reply", b"a" * 100_000)
    assert [path.stat().st_mode & 0o077 for path in blobs.folder.rglob("*")] == [0, 0]
    assert next(blobs.folder.rglob("*.gz")).stat().st_size < 1000


@pytest.mark.parametrize("kept", [None, 0, 20, -3])
def test_a_missing_or_damaged_blob_is_an_error_that_names_it(blobs, kept):
    reference = blobs.put("reply", os.urandom(1000))
    [path] = blobs.folder.iterdir()
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(StoreError, match=reference):
        content_of(blobs, reference)


def test_old_blobs_are_archived_and_stay_readable(blobs):
    old, new = (blobs.put(f"run/{name}/reply", name.encode() * 9999) for name in ("old", "new"))
    os.utime(blobs.folder / f"{old}.gz", (1, 1))
    assert (blobs.archive(1000), blobs.archive(1000)) == (1, 0)
    assert not (blobs.folder / "run/old").exists()
    assert (content_of(blobs, old), content_of(blobs, new)) == (b"old" * 9999, b"new" * 9999)
