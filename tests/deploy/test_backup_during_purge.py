from deploy.backup import stream_files
from memory_pipeline.system.files import write_atomically
from tests.support import write


def test_a_purge_during_a_backup_leaves_no_amended_line_without_its_audit(tmp_path):
    names = ["1-2.jsonl", "3-4.jsonl", "latest.jsonl"]
    stream = write(tmp_path / "learn", dict.fromkeys(names, "before"))
    files = stream_files(stream)
    kept = [next(files)]
    for name in names:
        write_atomically(stream / name, b"after")
    contents = {path.name: content for path, content in (*kept, *files)}
    assert [contents[name] for name in names] == [b"before"] * 3
