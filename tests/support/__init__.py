"""Helpers and stand-in servers that the tests share. This module has files, git and processes."""

import json
import os
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent

needs_torch = pytest.mark.skipif(
    not find_spec("sentence_transformers") and not os.environ.get("REQUIRE_ALL_TESTS"),
    reason="needs the extra `torch`: make install-torch",
)


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def repository(folder, files, origin=None):
    write(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message", "First")
    if origin:
        git(folder, "remote", "add", "origin", origin)
    return folder


def run(program, *arguments, status=0, env=None, **options):
    done = subprocess.run(
        [BIN / program, *arguments], capture_output=True, env=os.environ | (env or {}), **options
    )
    done.stdout, done.stderr = (out.decode(errors="replace") for out in (done.stdout, done.stderr))
    assert done.returncode == status, done.stderr or done.stdout
    is_expected = "--debug" in arguments or arguments[:1] == ("run",)
    assert "Traceback" not in done.stderr or is_expected, done.stderr
    return done


def mem(command, *arguments, **options):
    return json.loads(run("mem", command, "--json", *arguments, **options).stdout)


def residents_under(folder):
    """Return the running resident processes of the homes in a folder."""
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (words := process.info["cmdline"] or [])[3:4] == ["memory_pipeline.cli.resident_server"]
        if Path(words[4]).is_relative_to(folder.resolve())
    ]


def every_file(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def texts(hits):
    return [hit.text for hit in hits]


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return value
