"""The backup and the restore of docs/guides/back-up-and-repair.md."""

import io
import os
import re
import shutil
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_pipeline import Memory
from memory_pipeline.log.file_log import FileLog
from tests.support import BIN, ROOT, eventually, mem, run, write
from tests.support.shop import Shop

BACKUP = ROOT / "deploy/backup.py"


def back_up():
    return subprocess.run([BACKUP], check=True, stdout=subprocess.PIPE).stdout


def restore(archive, home):
    home.mkdir()
    subprocess.run(["tar", "-xzf", "-", "-C", home], input=archive, check=True)
    return home


@pytest.mark.slow
def test_a_restored_home_gives_the_same_answers_and_keeps_its_tokens(home, tmp_path):
    write(home, {"poimen.toml": "chunk_size = 500"})
    mem("learn", ROOT / "data/knowledge")
    mem("teach", "--fix", "cargo add rand", input=b"error[E0432]: unresolved import `rand`")
    mem("token", "--scope", "write")
    archive = back_up()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert {name.split("/")[0] for name in tar.getnames()} == {"log", "server", "poimen.toml"}
        assert not any(member.mode & 0o077 for member in tar)

    env = {"POIMEN_HOME": str(restore(archive, tmp_path / "restored"))}
    assert mem("rebuild", env=env)["parity"]["ok"]
    assert mem("verify", env=env)["ok"]
    for question in (["query", "the port is taken"], ["lookup", "--tool", "cargo"]):
        assert mem(*question, env=env, input=b"") == mem(*question, input=b"")
    [token] = home.glob("server/tokens/*")
    assert (tmp_path / "restored" / token.relative_to(home)).read_bytes() == token.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("has_servers", [False, True])
def test_the_restore_script_leaves_every_project_usable(request, home, embedder, has_servers):
    def add(project, text):
        with Memory(project=project, embedder=embedder) as memory:
            assert memory.add(text).degraded == []
            return memory.status().records

    if has_servers:
        request.getfixturevalue("servers")
    add("app", "Kept.")
    run("mem", "run", "--project", "captured", "--", "sh", "-c", "echo error: no; false", status=1)
    assert [stream.name for stream in (home / "log/captured").iterdir()] == ["capture"]
    archive = back_up()
    for project in ("app", "late", "global"):
        add(project, "Lost.")
    shutil.rmtree(home)
    if has_servers:
        restore(archive, home)
        assert (
            "mem rebuild --project late"
            in mem("verify", "--project", "late", status=1)["problems"][0]
        )
        shutil.rmtree(home)

    page = (ROOT / "docs/guides/back-up-and-repair.md").read_text()
    script = re.search(r"## Restore.*?```sh\n(.*?)```", page, re.S)[1]
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-c", script], input=archive, env=env, check=True)
    assert [add(project, "New.") for project in ("app", "captured", "late", "global")] == [
        2,
        1,
        1,
        1,
    ]


@pytest.mark.slow
def test_a_backup_during_writes_holds_all_that_was_acknowledged_before_it(home, tmp_path):
    # Segments this small are sealed all the time, which is what breaks a plain copy.
    log = FileLog(home / "log/shop/learn", segment_bytes=1)
    acknowledged, stop = [], threading.Event()

    def keep_writing():
        while not stop.wait(0.005):
            acknowledged.extend(log.append([("Noted", b"{}")] * 3))

    with ThreadPoolExecutor() as background:
        writing = background.submit(keep_writing)
        try:
            eventually(lambda: acknowledged)
            backups = [(len(acknowledged), back_up()) for _ in range(8)]
        finally:
            stop.set()
    writing.result()
    assert len(acknowledged) > backups[0][0]
    for number, (least, archive) in enumerate(backups):
        entries = list(FileLog(restore(archive, tmp_path / str(number)) / "log/shop/learn").read())
        assert len(entries) >= least
        assert entries == acknowledged[: len(entries)]


def test_a_home_with_no_log_yet_is_backed_up(home, tmp_path):
    home.mkdir()
    assert list(restore(back_up(), tmp_path / "empty").iterdir()) == []
    mem("token", "--scope", "write")
    assert list(restore(back_up(), tmp_path / "restored").glob("server/tokens/*"))


def test_a_log_that_is_out_of_reach_is_no_backup(home, tmp_path):
    home.mkdir()
    (home / "log").symlink_to(tmp_path / "unmounted")
    assert "The backup failed" in run("python", BACKUP, status=1).stderr


def test_a_missing_home_is_no_backup():
    assert "there is no home" in run("python", BACKUP, status=1).stderr
    assert "Usage" in run("python", BACKUP, env={"POIMEN_HOME": ""}, status=1).stderr


@pytest.mark.slow
def test_a_restored_home_has_its_runs(home, tmp_path):
    name = Shop(tmp_path, home).without_reviewers().run().run
    env = {"POIMEN_HOME": str(restore(back_up(), tmp_path / "restored"))}
    assert "0 differences" in run("poimen", "replay", name, env=env).stdout
