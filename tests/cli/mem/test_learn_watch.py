import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import BIN, eventually, mem, run, write


@contextmanager
def watching(*paths):
    command = [BIN / "mem", "learn", "--watch", "--json", *paths]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert json.loads(process.stdout.readline())["added"]
            yield process
        finally:
            process.kill()


def known():
    return {hit["text"] for hit in mem("query", "port", "--mode", "lexical")["results"]}


@pytest.mark.slow
def test_a_watch_follows_edits_replacements_and_deletions_until_ctrl_c(notes, tmp_path):
    write(tmp_path, {"notes/a.md": "Port 1.", "notes/b.md": "Port 2.", "alone.md": "Port 3."})
    with watching(notes, "alone.md") as process:
        write(tmp_path, {"notes/new/c.md": "Port 4.", "saved": "Port 5."})
        (tmp_path / "saved").replace(tmp_path / "alone.md")
        (notes / "b.md").unlink()
        eventually(lambda: known() == {"Port 1.", "Port 4.", "Port 5."})
        shutil.rmtree(notes)
        write(notes, {"a.md": "Port 6."})
        eventually(lambda: known() == {"Port 5.", "Port 6."})
        write(notes, {"a.md": "Port 7."})
        eventually(lambda: known() == {"Port 5.", "Port 7."})
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, mem("verify")["ok"]) == (130, True)


@pytest.mark.parametrize("arguments", [["-"], [".", "--dry-run"]])
def test_what_cannot_be_watched_is_refused(arguments):
    assert "--watch is for" in run("mem", "learn", "--watch", *arguments, status=2).stderr
