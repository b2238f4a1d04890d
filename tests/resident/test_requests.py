"""The resident process answers as the command's own process would."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest

from tests.integrations.fake_agents import YAML, Claude, wait_for_spool
from tests.resident.processes import imports_of, is_served
from tests.support import BIN, eventually, mem, repository, residents_under, run, write

OFF = {"POIMEN_RESIDENT": "off"}
FAILURE = {
    "hook_event_name": "PostToolUseFailure",
    "session_id": "one",
    "tool_name": "Bash",
    "tool_input": {"command": "pytest"},
    "error": f"Exit code 1\n{YAML}",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "stdin", "status"),
    [
        ("query staging database", "", 0),
        ("query --json --mode lexical --limit 1 -", "marigold", 0),
        ("query --mode lexical zebra é", "", 0),
        ("query --limit x a", "", 2),
        ("query --json --project ../up a", "", 2),
        ("query --help", "", 0),
        ("lookup", YAML, 0),
        ("lookup --json --file failure.log", "", 0),
        ("lookup --file utf-16.log", "", 0),
        ("lookup --tool pytest", "", 1),
        ("lookup", "", 1),
        ("brief --json", "", 0),
        ("hook", json.dumps(FAILURE), 0),
        ("hook --agent", "{", 0),
    ],
)
def test_a_command_prints_the_same_with_and_without_it(resident, tmp_path, line, stdin, status):
    write(tmp_path, {"failure.log": YAML, "utf-16.log": YAML.encode("utf-16")})
    options = {"input": stdin.encode(), "status": status}
    assert is_served(*line.split(), **options)
    served, alone = (run("mem", *line.split(), env=env, **options) for env in ({}, OFF))
    assert (served.stdout, served.stderr) == (alone.stdout, alone.stderr)


def test_the_client_imports_nothing_that_python_has_to_interpret_but_itself(resident):
    bare = subprocess.run([sys.executable, "-X", "importtime", "-c", "pass"], capture_output=True)
    at_start = {line.rpartition("|")[2].strip() for line in bare.stderr.decode().splitlines()}
    loaded = eventually(lambda: "click" not in (names := imports_of("hook", input=b"{}")) and names)
    others = {name for name in loaded - at_start if not name.startswith("memory_pipeline")}
    assert others <= {"_socket", "select"}


def test_each_request_has_its_own_folder_and_variables(resident, tmp_path, monkeypatch):
    bank = repository(tmp_path / "bank", {"README": "A bank."})
    assert mem("query", "staging")["project"] == "shop"
    monkeypatch.delenv("POIMEN_PROJECT")
    assert is_served("query", "staging", cwd=bank)
    assert [mem("query", "staging", cwd=cwd)["project"] for cwd in (bank, "/")] == [
        "bank",
        "global",
    ]


@pytest.mark.slow
def test_a_secret_of_the_callers_environment_is_masked(resident, home, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", secret := "plum-orchard-42x")
    Claude(tmp_path).fails("deploy", f"Error: {secret} was refused by the gateway")
    wait_for_spool(home)
    stored = b"".join(file.read_bytes() for file in home.glob("log/shop/capture/*"))
    assert (b"refused by the gateway" in stored, secret.encode() in stored) == (True, False)


@pytest.mark.slow
def test_changed_settings_apply_to_the_next_request(resident, home, tmp_path):
    write(home, {"poimen.toml": "capture = false"})
    assert "pyyaml" in Claude(tmp_path).fails()
    assert not (home / "spool").exists()
    write(home, {"poimen.toml": "captrue = false"})
    assert "Did you mean" in run("mem", "brief", status=2).stderr
    write(home, {"poimen.toml": "resident = false"})
    assert not is_served("brief")


@pytest.mark.slow
def test_what_another_process_writes_or_rebuilds_is_seen_at_once(resident, shop):
    assert len(mem("query", "queue")["results"]) == 2
    shop.add("The queue is called foxglove.")
    assert "foxglove" in mem("query", "queue")["results"][0]["text"]
    shop.rebuild()
    shop.forget(mem("query", "queue")["results"][0]["id"])
    assert "foxglove" not in run("mem", "query", "queue").stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["pipe", "file", "named file"])
def test_a_large_input_is_read_whole_by_the_commands_own_process(resident, tmp_path, source):
    for content in (YAML + "compiling a part\n" * 200_000, "compiling a part\n" * 200_000 + YAML):
        with open(write(tmp_path, {"a.log": content}) / "a.log") as file:
            stdin = {"input": content.encode()} if source == "pipe" else {"stdin": file}
            named = ["--file", "a.log"] if source == "named file" else []
            assert "pyyaml" in run("mem", "lookup", *named, **stdin).stdout


@pytest.mark.slow
def test_a_slow_pipe_holds_up_no_other_client_and_loses_nothing(resident):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BIN / "mem", "lookup"], **pipes) as slow:
        slow.stdin.write(YAML[:-9].encode())
        slow.stdin.flush()
        assert is_served("query", "staging")
        assert b"pyyaml" in slow.communicate(YAML[-9:].encode())[0]


@pytest.mark.slow
def test_a_silent_socket_is_no_input(resident):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = run("mem", "lookup", "--tool", "go", stdin=theirs, status=1, timeout=120)
    assert "No known fix" in done.stderr


@pytest.mark.slow
def test_a_missing_file_is_named(resident):
    assert "Cannot read gone.log" in run("mem", "lookup", "--file", "gone.log", status=2).stderr


@pytest.mark.slow
def test_a_terminal_gets_colour_and_a_closed_pipe_ends_quietly(resident, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    ours, theirs = pty.openpty()
    subprocess.run([BIN / "mem", "query", "staging"], stdout=theirs, check=True)
    assert b"\x1b[" in os.read(ours, 4096)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BIN / "mem", "query", "staging"], stdout=writer, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.slow
def test_a_query_that_needs_a_download_is_left_to_its_own_process(resident, tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    assert "cannot be loaded" in mem("query", "staging", env=offline)["degraded"][0]
    assert mem("query", "staging")["degraded"] == []


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["on", "off"])
def test_hooks_teach_a_lesson_with_it_or_without(home, tmp_path, monkeypatch, switch):
    monkeypatch.setenv("POIMEN_RESIDENT", switch)
    error = "fatal: unrecognized argument: --one-line"
    Claude(tmp_path).fails("git log --one-line", error, 128)
    Claude(tmp_path).passes("git log --oneline")
    wait_for_spool(home)
    assert "--oneline" in Claude(tmp_path, "two").fails("git log --one-line", error, 128)
    assert len(residents_under(home)) == (switch == "on")
    if switch == "on":
        eventually(lambda: mem("status")["pending"] == 0)
