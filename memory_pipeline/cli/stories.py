"""The quickstart's two stories, played with the real `mem` in a home of their own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from memory_pipeline.cli.output import plain, styled
from memory_pipeline.config.locations import project_root
from memory_pipeline.domain.errors import CheckFailedError
from memory_pipeline.signatures.output_cleanup import OWN_MARK

_NEXT_COMMAND = "pytest tests/test_orders.py -x"
_PROGRAM = 'import tomllib\n\nfile = open("{name}.toml")\nprint(tomllib.load(file)["port"])\n'
_MISTAKE, _FIX = '.toml")', '.toml", "rb")'

Show = Callable[[Iterable[str]], None]


def stop_a_mistake(show: Show) -> dict[str, str]:
    """Mine the sample history, show its brief, and have a command held. Returns both texts."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        shop = _repository(Path(scratch, "shop"))
        mined = _mem(shop, "mine", str(project_root() / "data" / "history")).stdout
        _play(show, "shop$ mem mine data/history", mined.splitlines()[:2])
        _play(show, "shop$ mem brief", (brief := _mem(shop, "brief").stdout).splitlines())
        event = {"hook_event_name": "PreToolUse", "session_id": "new", "cwd": str(shop)}
        call = {"tool_name": "Bash", "tool_input": {"command": _NEXT_COMMAND}}
        if not (reply := _mem(shop, "hook", stdin=json.dumps(event | call)).stdout):
            raise CheckFailedError("The mistake was not stopped. The lines above may say why.")
        held = json.loads(reply)["hookSpecificOutput"]["permissionDecisionReason"]
        _play(show, f"agent> {_NEXT_COMMAND}", held.splitlines())
    return {"brief": brief.rstrip(), "held": held}


def carry_a_fix(show: Show) -> dict[str, Any]:
    """Fix a program in one repository, and meet its error in another. Returns what was recalled."""
    with tempfile.TemporaryDirectory() as scratch:
        shop, blog = _program(Path(scratch, "shop"), "app"), _program(Path(scratch, "blog"), "feed")
        _mem_run(shop, show)
        show(["", f'We edit {shop.name} to open its file with "rb", and run it again.'])
        shop.write_text(shop.read_text().replace(_MISTAKE, _FIX))
        _mem_run(shop, show)
        show(["", "Later, in another repository and another file:"])
        matches = _mem_run(blog, show)["matches"]
    if not matches:
        raise CheckFailedError("The fix was not recalled. The lines above may say why.")
    return dict(matches[0])


def _repository(folder: Path) -> Path:
    subprocess.run(["git", "init", "--quiet", folder], check=True, capture_output=True)
    return folder


def _program(folder: Path, name: str) -> Path:
    (_repository(folder) / f"{name}.toml").write_text("port = 8081\n")
    (script := folder / f"{name}.py").write_text(_PROGRAM.format(name=name))
    return script


def _mem_run(script: Path, show: Show) -> Any:
    done = _mem(script.parent, "run", "--json", "--", sys.executable, script.name)
    lines = (line for line in done.stderr.splitlines() if not line.startswith((" ", "Traceback")))
    _play(show, f"{script.parent.name}$ mem run -- python {script.name}", lines)
    return json.loads(done.stdout)


def _mem(folder: Path, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("POIMEN_")}
    return subprocess.run(
        [sys.executable, "-m", "memory_pipeline.cli.mem", *arguments],
        cwd=folder,
        env=env | {"POIMEN_HOME": str(folder.with_name("home")), "NO_COLOR": "1"},
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def _play(show: Show, prompt: str, lines: Iterable[str]) -> None:
    show([styled(prompt, fg="cyan")])
    show(styled(line, fg="green") if OWN_MARK in line else plain(line) for line in lines)
