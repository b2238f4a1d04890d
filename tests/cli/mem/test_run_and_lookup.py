import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from memory_pipeline.config.locations import home_owner
from tests.support import BIN, eventually, every_file, mem, repository, run, write
from tests.support.failure_outputs import missing

YAML = missing("yaml").encode()
APP = (
    "import os, tomllib\nprint('starting')\nopen('made.py', 'w').write(str(os.getpid()))\n"
    "tomllib.load(open('a.toml'))\n"
)


def mem_run(*command, **options):
    return run("mem", "run", "--", *command, **options)


def test_a_fix_is_learned_by_watching_recalled_elsewhere_and_judged(tmp_path, monkeypatch):
    for name in ("first", "second"):
        folder = repository(tmp_path / name, {"app.py": APP, "a.toml": ""})
        failed = mem_run(sys.executable, "app.py", cwd=folder, status=1)
        assert (failed.stdout, "TypeError" in failed.stderr) == ("starting\n", True)
        assert ("from project first): Replace" in failed.stderr) == (name == "second")
        write(folder, {"app.py": APP.replace("toml')", "toml', 'rb')")})
        assert "[mem] Lesson" in mem_run(sys.executable, "app.py", cwd=folder).stderr
    monkeypatch.setenv("POIMEN_PROJECT", "first")
    [match] = mem("lookup", input=failed.stderr.encode())["matches"]
    assert (match["fix"], match["worked"]) == (
        "In app.py, replace `tomllib.load(open('a.toml'))` "
        "with `tomllib.load(open('a.toml', 'rb'))`",
        2,
    )
    shown = run("mem", "show", match["id"]).stdout
    assert all(part in shown for part in ("+tomllib.load", "TypeError", "observed", "worked"))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such-program"], 127),
        (["/"], 126),
    ],
)
def test_run_exits_as_its_command_did(command, status):
    assert (
        json.loads(run("mem", "run", "--json", "--", *command, status=status).stdout)["exit"]
        == status
    )


def test_run_passes_bytes_stdin_and_flags_through(home):
    script = "cat; printf '\\377%s' \"$1\"; echo err >&2"
    done = subprocess.run(
        [BIN / "mem", "run", "sh", "-c", script, "-", "--json"], input=b"in", capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"in\xff--json", b"err\n")


def test_run_gives_its_command_a_terminal_if_it_has_one():
    ours, theirs = os.openpty()
    script = "test -t 1 && echo terminal"
    subprocess.run([BIN / "mem", "run", "--", "sh", "-c", script], stdout=theirs, check=True)
    assert os.read(ours, 99) == b"terminal\r\n"
    os.close(ours), os.close(theirs)


@pytest.mark.slow
def test_run_neither_waits_for_a_process_left_behind_nor_outlives_a_closed_pipe():
    left = int(mem_run("sh", "-c", "sleep 600 & echo $!", timeout=120).stdout)
    os.kill(left, signal.SIGKILL)
    assert (
        subprocess.check_output(f"{BIN}/mem run -- yes | head -1", shell=True, timeout=120)
        == b"y\n"
    )


def test_run_passes_a_signal_on_and_records_no_failure():
    command = [BIN / "mem", "run", "--", sys.executable, "-uc", "print('error: no x'); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == 143
    assert mem("resolve")["open"] == []


def test_a_broken_store_does_not_change_what_a_command_does(home):
    write(home, {"poimen.toml": "modle = 1"})
    done = mem_run("sh", "-c", "echo out; exit 7", status=7)
    assert (done.stdout, "not remembered. Unknown setting" in done.stderr) == ("out\n", True)


def test_with_capture_off_run_writes_nothing_but_still_recalls(home):
    mem("teach", "--fix", "Install it.", input=b"nosuchtool: command not found")
    before = every_file(home / "log")
    done = mem_run("nosuchtool", status=127, env={"POIMEN_CAPTURE": "off"})
    assert ("Install it." in done.stderr, every_file(home / "log")) == (True, before)


@pytest.mark.slow
def test_capture_and_resolve_leave_the_output_files_out(tmp_path):
    folder = repository(tmp_path / "shop", {"app.py": "a = 1\n"})

    def capture(cmd, status, name, printed):
        file = write(folder, {name: printed}) / name
        return mem(
            "capture", "--cmd", cmd, "--exit", str(status), "--output-file", file, "--cwd", folder
        )

    failed = capture("pytest", 1, "one.text", YAML)
    assert (
        mem("resolve")["open"][0]["signature"]
        == failed["signature"]
        == mem("sig", input=YAML)["signature"]
    )
    capture("pip install pyyaml", 0, "two.text", "Installed.")
    assert capture("pytest", 0, "three.text", "Passed.")["signature"] is None
    [lesson] = mem("resolve")["lessons"]
    assert (lesson["fix"], lesson["signature"]) == ("Run `pip install pyyaml`", failed["signature"])


@pytest.mark.slow
def test_only_an_exact_match_is_worded_as_the_fix():
    assert mem("lookup", input=YAML, status=1)["matches"] == []
    mem("teach", "--fix", "pip install pyyaml", input=YAML)
    assert (
        f"Fix (confidence 0.75, by {home_owner().name}): pip install pyyaml"
        in run("mem", "lookup", input=YAML).stdout
    )
    hint = run("mem", "lookup", input=missing("toml").encode()).stdout
    assert ("fix" in hint.lower(), "'yaml' where this has 'toml'" in hint) == (False, True)
    assert "pyyaml" in mem("context", "--budget", "99", input=YAML)["text"]
    assert len(mem("materialize", "--out", "skills")["written"]) == 1


@pytest.mark.slow
def test_a_tool_with_no_input_lists_its_lessons():
    mem("teach", "--fix", "pip install pyyaml", input=YAML)
    ours, silent = socket.socketpair()
    with ours, silent:
        for stdin in (subprocess.DEVNULL, silent):
            assert len(mem("lookup", "--tool", "python", stdin=stdin, timeout=120)["matches"]) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["sig"], 2, "nothing to sign"),
        (["lookup"], 1, "nothing to sign"),
        (["teach", "--fix", "x"], 2, "nothing to sign"),
        (["sig", "--file", "absent.log"], 2, "Cannot read absent.log"),
        (["lookup", "--file", "."], 2, "Is a directory"),
        (["lookup", "--floor", "2"], 2, "from 0 to 1"),
        (["lookup", "--floor", "high"], 2, "not a valid float"),
        (["capture", "--cmd", " ", "--exit", "1"], 2, "command is empty"),
        (["capture", "--cmd", "x", "--exit", "1", "--cwd", "absent"], 2, "no such folder"),
        (["context"], 2, "Give a tool"),
        (["rules", "absent.toml"], 2, "No such file"),
    ],
)
@pytest.mark.slow
def test_bad_input_gets_a_plain_error(home, arguments, status, complaint):
    assert complaint in run("mem", *arguments, input=b"", status=status).stderr
    assert not home.exists()


def test_the_rules_that_are_shown_can_be_set_again(tmp_path):
    write(tmp_path, {"a.toml": "['g++']\nnoise = ['^\\s+\"x\" é']\n"})
    rules = mem("rules", "a.toml")
    write(tmp_path, {"b.toml": run("mem", "rules").stdout})
    assert mem("rules", "b.toml", "--project", "other") == rules


@pytest.mark.parametrize(
    "arguments",
    [
        ["sig"],
        ["lookup"],
        ["teach", "--fix", "x"],
        ["capture", "--cmd", "x", "--exit", "1", "--output-file", "-"],
    ],
)
@pytest.mark.slow
def test_the_fast_commands_load_nothing_heavy(arguments):
    mem("teach", "--fix", "pip install pyyaml", input=YAML)
    imports = run("mem", *arguments, input=YAML, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "sqlite3" in loaded
    assert not loaded & {"numpy", "pydantic", "polars", "prefect", "onnxruntime", "tokenizers"}


def test_run_starts_its_command_as_a_shell_would(tmp_path):
    script = write(tmp_path, {"plain": 'cat "$1"; echo "${DO_NOT_TRACK-unset}"'}) / "plain"
    script.chmod(0o755)
    line = f"env -u DO_NOT_TRACK {BIN}/mem run -- {script} <(echo in)"
    assert subprocess.check_output(["bash", "-c", line]) == b"in\nunset\n"


def test_a_process_that_is_left_behind_lives_on(tmp_path):
    os.mkfifo(tmp_path / "go")
    mem_run("sh", "-c", "(cat go; echo alive; touch done) &")
    (tmp_path / "go").write_text("now")
    eventually((tmp_path / "done").exists)
