"""Reads on a real file system that is full or read-only: a tmpfs in a mount namespace."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from memory_pipeline.index.sqlite.database import Database
from memory_pipeline.index.sqlite.folder import IndexFolder
from tests.support import BIN, repository
from tests.support.failure_outputs import missing
from tests.support.index_servers import skip_or_fail

DISKS = {
    "full": 'cat /dev/zero > "$POIMEN_HOME/ballast" 2> /dev/null',
    "read-only": 'mount -o remount,ro "$POIMEN_HOME"',
}
SCRIPT = """
mount -t tmpfs -o size=8m tmpfs "$POIMEN_HOME" && cp -a stored/. "$POIMEN_HOME" || exit 9
{disk}
cd shop
mem query --json "which port is used"
mem lookup --json < ../failure
mem brief --json
mem context --json --task port --file ../failure
mem hook < ../start.json
mem hook < ../failed.json
mem status > /dev/null || exit
mem add --json "Port 9 is next."
"""
KILLED_WRITER = """
import os
from memory_pipeline import Memory
Memory(project="shop").add("The metrics port is 7422.")
os.kill(os.getpid(), 9)
"""


def leave_the_index(state, home, memory):
    folder = home / "index/shop"
    if state == "with a write-ahead log":
        assert subprocess.run([sys.executable, "-c", KILLED_WRITER]).returncode == -signal.SIGKILL
        return
    shutil.copytree(folder, "earlier")
    memory.add("The metrics port is 7422.")
    memory.close()
    if state in ("behind", "missing"):
        shutil.rmtree(folder)
    if state == "behind":
        shutil.copytree("earlier", folder)
    if state == "unsigned":
        database = Database(IndexFolder(folder).live_path())
        database.run("UPDATE lessons SET signed = 0")
        database.close()


@pytest.mark.slow
@pytest.mark.parametrize("disk", DISKS)
@pytest.mark.parametrize(
    "state", ["current", "with a write-ahead log", "behind", "missing", "unsigned"]
)
def test_reads_go_on_and_a_write_is_refused(disk, state, home, memory, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        skip_or_fail("needs mount namespaces")
    top = repository(tmp_path / "shop", {"a.md": "A."})
    memory.teach(missing("yaml"), "pip install pyyaml")
    memory.capture("python app.py", exit=1, output=missing("yaml"), cwd=top)
    memory.close()
    leave_the_index(state, home, memory)
    home.rename("stored"), home.mkdir()
    call = {"session_id": "s", "cwd": str(top)}
    failed = {"hook_event_name": "PostToolUseFailure", "tool_name": "Bash"}
    failed |= {
        "tool_input": {"command": "python app.py"},
        "error": f"Exit code 1\n{missing('yaml')}",
    }
    (tmp_path / "failure").write_text(missing("yaml"))
    (tmp_path / "start.json").write_text(json.dumps(call | {"hook_event_name": "SessionStart"}))
    (tmp_path / "failed.json").write_text(json.dumps(call | failed))
    command = ["unshare", "-rm", "sh", "-c", SCRIPT.format(disk=DISKS[disk])]
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    query, lookup, *others, write = map(json.loads, done.stdout.splitlines())
    assert "error" not in query
    assert query["results"][0]["text"] == "The metrics port is 7422.", done.stderr
    assert lookup["matches"][0]["fix"] == "pip install pyyaml"
    # After a failure, the hook reads an index as it stands, and so needs one.
    assert ["pyyaml" in json.dumps(answer) for answer in others] == [True] * (
        4 - (state == "missing")
    )
    assert "Check its free space and permissions" in write["error"]
