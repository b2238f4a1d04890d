import shutil
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from memory_pipeline import InputError
from memory_pipeline.agents.sandbox import Sandbox
from memory_pipeline.settings import Settings
from tests.agents.bench import is_alive
from tests.messages import call, shell
from tests.servers import do_without
from tests.support import eventually, git, write


@pytest.fixture
def confined(bench, home):
    """Turns the sandbox on. Some containers forbid the namespaces that it needs."""

    if not shutil.which("bwrap"):
        do_without("needs bubblewrap")

    def confine(**settings):
        bench.sandbox = Sandbox(home, Settings(**settings))
        if not bench.sandbox.is_on:
            pytest.skip(bench.sandbox.warning)
        return bench

    return confine


@pytest.fixture
def elsewhere(monkeypatch, user_home):
    """A user's home that is not under /tmp, of which the sandbox has one of its own."""
    with TemporaryDirectory(dir="/var/tmp") as folder:
        monkeypatch.setenv("HOME", folder)
        monkeypatch.delenv("XDG_CACHE_HOME")
        yield write(Path(folder), {".ssh/id": "hunter2", ".netrc": "hunter2", ".cache/old": "old"})


def test_only_the_worktree_and_declared_caches_can_be_written(confined, elsewhere, tmp_path):
    bench = confined(sandbox_caches=("~/store",))
    places = ["made", "~/store/made", "~/made", "~/.cache/made", "../made", ".git/hooks/made"]
    result = bench.result(
        shell(f"mount -o remount,rw /; touch {' '.join(places)}; cat ~/.cache/old")
    )
    assert ("Read-only file system" in result, result[-3:]) == (True, "old")
    made = {*tmp_path.rglob("made"), *elsewhere.rglob("made")}
    assert made == {bench.worktree / "made", elsewhere / "store/made"}


def test_credentials_the_home_and_our_environment_are_hidden(confined, elsewhere, monkeypatch):
    bench = confined()
    bench.sandbox = Sandbox(write(elsewhere / "poimen", {"poimen.toml": "hunter2"}), Settings())
    result = bench.result(shell("cat ~/.ssh/id ~/.netrc ~/poimen/* /proc/*/environ"))
    assert ("PATH=" in result, "hunter2" in result, "sk-ant" in result) == (True, False, False)


def test_git_reads_a_worktree_inside_the_home(confined, home):
    bench = confined()
    git(bench.worktree, "worktree", "add", "--detach", home / "worktrees/T1")
    bench.worktree = home / "worktrees/T1"
    assert bench.results(
        shell("echo 1 >> app.py; git status --short; ! (echo > .git) 2> /dev/null"),
        call("search_files", pattern="^1"),
    ) == ["Exit status 0.\n M app.py", "app.py:2:1"]


@pytest.mark.parametrize("is_open", [False, True])
def test_the_network_follows_its_setting(confined, is_open):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        result = confined(sandbox_network=is_open).result(shell(command))
    assert result.startswith("Exit status 0") is is_open


def test_a_daemon_that_leaves_the_process_group_ends_too(confined):
    confined().result(shell("setsid sleep 60.4242 > /dev/null 2>&1 & sleep 0.2"))
    eventually(lambda: subprocess.run(["pgrep", "-fx", "sleep 60.4242"]).returncode, 30)


@pytest.mark.parametrize(
    ("program", "cause"),
    [(None, "is not installed"), ("echo 'bwrap: No permissions' >&2; exit 1", "No permissions")],
)
def test_without_bubblewrap_it_says_so_or_refuses(home, tmp_path, monkeypatch, program, cause):
    if program:
        (write(tmp_path, {"bwrap": f"#!/bin/sh\n{program}"}) / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    sandbox = Sandbox(home, Settings())
    assert (sandbox.is_on, "not sandboxed" in sandbox.warning) == (False, True)
    assert cause in sandbox.warning
    assert not Sandbox(home, Settings(sandbox="off")).warning
    with pytest.raises(InputError, match=cause):
        Sandbox(home, Settings(sandbox="required"))


def test_a_command_does_not_outlive_a_killed_poimen(tmp_path):
    code = (
        "from memory_pipeline.commands import *;"
        "run_until(Deadline(600), ['sh', '-c', 'sleep 600 & echo $! > new; mv new pid; wait'],"
        " cwd='.', env=os.environ, stdout=print)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as poimen:
        eventually((tmp_path / "pid").exists)
        poimen.kill()
    eventually(lambda: not is_alive(tmp_path / "pid"), 30)
