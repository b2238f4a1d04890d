"""A fresh `mem hook` in a full memory against a bare interpreter, and the MCP server's start."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click
from mcp import Client, StdioServerParameters
from msgspec.structs import replace

from benchmarks.failure_speed import ERROR, LESSONS, RUNS, TRACEBACK, teach_many
from benchmarks.programs import MEM, run
from benchmarks.serving import join, serving
from memory_pipeline import Memory
from memory_pipeline.locations import find_home, hook_folder
from memory_pipeline.memory.capture.journal import Journal
from memory_pipeline.memory.capture.runs import Command
from memory_pipeline.memory.capture.spool import Spool
from memory_pipeline.memory.facade import open_store
from memory_pipeline.records.captures import CommandRan

CAPTURES = 100_000
WRONG, RIGHT = "git log --one-line", "git log --oneline"
PAYLOADS: dict[str, dict[str, object]] = {
    "command about to run": {"hook_event_name": "PreToolUse", "tool_input": {"command": RIGHT}},
    "wrong form about to run": {"hook_event_name": "PreToolUse", "tool_input": {"command": WRONG}},
    "new conversation": {"hook_event_name": "SessionStart"},
    "success, with no failure before it": {"session_id": "calm", "tool_response": {"stdout": "ok"}},
    "failure with a known fix": {"error": f"Exit code 1\n{TRACEBACK}{ERROR.format(LESSONS // 2)}"},
    "failure with none": {"error": f"Exit code 1\n{TRACEBACK}{ERROR.format(LESSONS)}"},
    "success after a failure": {"tool_response": {"stdout": "3 passed"}},
}


def capture_many(folder: Path) -> None:
    journal = Journal(open_store())
    with journal.writing() as watch:
        one, _ = Command("make", folder).ran(0, None, (), watch)
        journal.commit(watch, *(CommandRan(replace(one, id=f"{n:016x}")) for n in range(CAPTURES)))


def correct_twice(folder: Path) -> None:
    with Memory() as memory:
        for _ in range(2):
            memory.capture(
                WRONG, exit=128, output="fatal: unrecognized argument: --one-line", cwd=folder
            )
            memory.capture(RIGHT, exit=0, cwd=folder)
        memory.resolve()


def report_hook(folder: Path) -> None:
    """Each run waits until the last one's detached process has ended its work."""
    spool = Spool(hook_folder(find_home()))
    for label, fields in PAYLOADS.items():
        event = "PostToolUseFailure" if "error" in fields else "PostToolUse"
        payload: dict[str, object] = {
            "session_id": "busy",
            "cwd": str(folder),
            "hook_event_name": event,
        }
        payload |= {"tool_name": "Bash", "tool_input": {"command": "pytest -q"}, **fields}
        pairs = []
        for _ in range(RUNS):
            pairs.append((run([sys.executable, "-c", "pass"]), run([MEM, "hook"], payload)))
            while spool.waiting():
                time.sleep(0.3)
            time.sleep(0.3)  # A client's process goes on to exchange lessons.
        bare, ours = (median(one.seconds for one in runs) for runs in zip(*pairs, strict=True))
        has_answered = any(hook.answer for _, hook in pairs)
        print(
            f"Hook on a {label} ({'answered' if has_answered else 'silent'}): "
            f"{ours * 1000:.0f} ms; python -c pass: {bare * 1000:.0f} ms; ratio {ours / bare:.1f}"
        )


async def start_server() -> tuple[float, int]:
    started = time.perf_counter()
    async with Client(
        StdioServerParameters(command=MEM, args=["mcp"], env=dict(os.environ))
    ) as client:
        tools = (await client.list_tools()).model_dump_json(by_alias=True, exclude_none=True)
        return time.perf_counter() - started, len(tools.encode())


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ |= {"POIMEN_HOME": f"{folder}/home", "POIMEN_PROJECT": "speed"}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        teach_many()
        capture_many(Path(folder))
        correct_twice(Path(folder))
        seconds, sizes = zip(*(asyncio.run(start_server()) for _ in range(5)), strict=True)
        print(f"MCP: the tools are listed after {median(seconds):.1f} s, in {sizes[0]:,} bytes")
        print(f"Among {LESSONS:,} lessons and {CAPTURES:,} captures:")
        report_hook(Path(folder))
        with serving(Path(folder, "home")) as served:
            os.environ["POIMEN_HOME"] = str(join(served, Path(folder, "client")))
            started = time.perf_counter()
            Memory().status()
            print(f"As a client, whose cache filled in {time.perf_counter() - started:.0f} s:")
            report_hook(Path(folder))


if __name__ == "__main__":
    main()
