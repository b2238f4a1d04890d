"""The quickstart's story: a command fails, is fixed, fails elsewhere, and the fix is recalled."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from memory_pipeline.cli.output import plain, styled
from memory_pipeline.errors import CheckFailedError
from memory_pipeline.signatures.cleaning import OWN_MARK

_PROGRAM = 'import tomllib\n\nfile = open("{name}.toml")\nprint(tomllib.load(file)["port"])\n'
_MISTAKE, _FIX = '.toml")', '.toml", "rb")'

Show = Callable[[Iterable[str]], None]


def first_lesson(show: Show) -> dict[str, Any]:
    """Play it with the real `mem run`, in a home of its own. Returns what was recalled."""
    with tempfile.TemporaryDirectory() as scratch:
        shop, blog = _write(Path(scratch, "shop"), "app"), _write(Path(scratch, "blog"), "feed")
        _mem_run(shop, show)
        show(["", f'We edit {shop.name} to open its file with "rb", and run it again.'])
        shop.write_text(shop.read_text().replace(_MISTAKE, _FIX))
        _mem_run(shop, show)
        show(["", "Later, in another folder and another file:"])
        matches = _mem_run(blog, show)["matches"]
    if not matches:
        raise CheckFailedError("The fix was not recalled. The lines above may say why.")
    return dict(matches[0])


def _write(folder: Path, name: str) -> Path:
    folder.mkdir()
    (folder / f"{name}.toml").write_text("port = 8081\n")
    (script := folder / f"{name}.py").write_text(_PROGRAM.format(name=name))
    return script


def _mem_run(script: Path, show: Show) -> Any:
    env = {name: value for name, value in os.environ.items() if not name.startswith("POIMEN_")}
    mem = [sys.executable, "-m", "memory_pipeline.cli.mem"]
    done = subprocess.run(
        [*mem, "run", "--json", "--", sys.executable, script.name],
        cwd=script.parent,
        env=env | {"POIMEN_HOME": str(script.parent.with_name("home")), "NO_COLOR": "1"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    lines = (line for line in done.stderr.splitlines() if not line.startswith((" ", "Traceback")))
    show([styled(f"{script.parent.name}$ mem run -- python {script.name}", fg="cyan")])
    show(styled(line, fg="green") if OWN_MARK in line else plain(line) for line in lines)
    return json.loads(done.stdout)
