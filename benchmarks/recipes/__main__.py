"""Run each fault of a batch four times and write the outputs as JSON lines."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import click
import msgspec

from benchmarks.recipes import output_noise

COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]|\x1b\(B")
# Tools see only this, PATH and an empty home, and none of them may go online.
ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "TERM": "xterm-256color",
    "PAGER": "cat",
    "GOPROXY": "off",
    "GOTOOLCHAIN": "local",
    "CGO_ENABLED": "0",
    "CARGO_NET_OFFLINE": "true",
    "UV_OFFLINE": "1",
    "PIP_NO_INDEX": "1",
    "CHECKPOINT_DISABLE": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_offline": "true",
    "npm_config_update_notifier": "false",
    "GIT_AUTHOR_NAME": "ci",
    "GIT_COMMITTER_NAME": "ci",
    "EMAIL": "ci@example.test",
    "GIT_TERMINAL_PROMPT": "0",
}


class Recipe(msgspec.Struct, forbid_unknown_fields=True):
    cmd: str
    faults: dict[str, list[str | list[str]]]
    files: dict[str, str] = {}
    setup: str = ""  # Runs first and must succeed; its output is dropped.
    within: str = ""  # Runs the command, say beside a server; its own output is dropped.
    needs: list[str] = []  # Programs to look for on PATH, if not just the tool.
    flags: list[str] = []
    comment: str = "#"
    extra: str = ""


class RefusedError(Exception):
    """The fault did not fail as its definition says."""


@contextmanager
def loopback(status: int) -> Iterator[dict[str, str]]:
    class Mock(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_error(status)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Mock) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            free = probe.getsockname()[1]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield {
                "mock": f"127.0.0.1:{server.server_port}",
                "closed": str(closed.getsockname()[1]),
                "free": str(free),
            }
        finally:
            server.shutdown()


def families(batch: Path) -> Iterator[tuple[str, str, Recipe]]:
    for tool, table in tomllib.loads(batch.read_text()).items():
        shared = {key: table.pop(key) for key in Recipe.__struct_fields__ if key in table}
        if any(isinstance(value, dict) and "faults" in value for value in shared.values()):
            raise click.ClickException(f"A family of {tool} is named like a setting. Rename it.")
        for name, own in table.items():
            files = shared.get("files", {}) | own.get("files", {})
            yield tool, f"{tool}/{name}", msgspec.convert(shared | own | {"files": files}, Recipe)


def draw_marks(recipe: Recipe, name: str, rng: Random) -> dict[str, str]:
    usual = Random(name)  # Half of the runs keep the fault's usual names.
    comments = rng.choices(output_noise.COMMENTS, k=rng.randint(1, 40))
    marks = {
        "project": rng.choice([usual, rng]).choice(output_noise.PROJECTS),
        "file": rng.choice([Random(name + "/file"), rng]).choice(output_noise.FILES),
        "n": str(rng.randrange(100, 9000)),
        "pad": "\n".join(recipe.comment and f"{recipe.comment} {line}" for line in comments),
        "flags": rng.choice(["", *recipe.flags]),
        "extra": rng.choice(["", recipe.extra]),
    }
    for number, value in enumerate(recipe.faults[name][2:], 1):
        lines = [value] if isinstance(value, str) else rng.sample(value, len(value))
        marks[str(number)] = "\n".join(lines)
    return marks


def fill(text: str, marks: dict[str, str]) -> str:
    """Replace the marks. An argument that the fault does not give is empty."""
    return re.sub(
        r"@(\d|[a-z]+)@",
        lambda m: fill(marks.get(m[1], "" if m[1].isdigit() else m[1]), marks),
        text,
    )


def shell(command: str, folder: Path, home: Path, within: str = "") -> tuple[int, str]:
    log = home / "output"
    log.write_text("")
    line = f"({command}\n) >{shlex.quote(str(log))} 2>&1"
    done = subprocess.run(
        [*shlex.split(within), "timeout", "120", "bash", "-c", line],
        cwd=folder,
        env=ENVIRONMENT | {"PATH": os.environ["PATH"], "HOME": str(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    return done.returncode, log.read_bytes().decode(errors="replace")


def run(recipe: Recipe, name: str, variant: str, home: Path, rng: Random) -> dict[str, Any]:
    with TemporaryDirectory() as root, loopback(int(name) if name.isdigit() else 404) as ports:
        marks = draw_marks(recipe, name, rng) | ports
        project = Path(
            root, rng.choice(output_noise.FOLDERS).format(n=marks["n"]), marks["project"]
        )
        project.mkdir(parents=True)
        for file, text in recipe.files.items():
            path = project / fill(file, marks)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(fill(text, marks).rstrip("\n") + "\n")
        status, output = shell(f"set -e; {fill(recipe.setup, marks)}", project, home)
        if status:
            raise RefusedError(f"its setup failed:\n{output}")
        command = fill(recipe.cmd, marks)
        kind, _, detail = variant.partition(":")
        if kind == "wrapped":
            command = output_noise.wrap(detail, command, project)
        line = f"script -qec {shlex.quote(command)} /dev/null" if kind == "terminal" else command
        status, output = shell(line, project, home, fill(recipe.within, marks))
    if status in (0, 124):
        raise RefusedError(f"it {'timed out' if status else 'exited 0'} ({variant}):\n{output}")
    if str(recipe.faults[name][0]) not in COLOUR.sub("", output):
        raise RefusedError(f"its cause is not in the output ({variant}):\n{output}")
    if kind == "noisy" or (kind in ("ci", "wrapped") and rng.random() < 0.5):
        output = output_noise.with_chatter(output, rng)
    if kind == "ci":
        output = output_noise.in_ci(detail, output, status, marks["project"], rng)
    return {"cmd": command, "exit": status, "variant": variant, "output": output}


def record(tool: str, family: str, recipe: Recipe, name: str, home: Path) -> list[dict[str, Any]]:
    fault = f"{family}/{name}"
    rng = Random(fault)
    known = (list(recipe.faults).index(name) + Random(family).randrange(2)) % 2 == 0
    wrapper = rng.choice([kind for kind in ("make", "npm", "sh") if shutil.which(kind)])
    variants = [
        "plain",
        "terminal",
        "noisy",
        f"wrapped:{wrapper}",
        f"ci:{rng.choice([*output_noise.CI])}",
    ]
    cause, fix = recipe.faults[name][:2]
    return [
        {"id": f"{fault}#{number}", "fault": fault, "family": family, "tool": tool}
        | {"cause": cause, "fix": fix, "run": number}
        | {"stored": known and number == 1, "expect": fault if known else None}
        | run(recipe, name, variant, home, rng)
        for number, variant in enumerate(rng.sample(variants, 4), 1)
    ]


@click.command(help=__doc__)
@click.argument("batch", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--only", default="", help="Record the families that match this regular expression.")
def main(batch: Path, out: Path, only: str) -> None:
    rows: list[dict[str, Any]] = []
    refused = 0
    with TemporaryDirectory() as home:
        for tool, family, recipe in families(batch):
            programs = [*(recipe.needs or [tool]), "script", "timeout"]
            missing = ", ".join(program for program in programs if not shutil.which(program))
            for name in recipe.faults if re.search(only, family) else ():
                if missing:
                    click.echo(f"Skipped {family}/{name}: not on PATH: {missing}", err=True)
                    continue
                try:
                    rows += record(tool, family, recipe, name, Path(home))
                except RefusedError as error:
                    refused += 1
                    click.echo(f"Refused {family}/{name}: {error}", err=True)
    if refused:
        raise click.ClickException(f"{refused} faults were refused, so nothing was written.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    click.echo(f"{len(rows) // 4} faults, {len(rows)} runs")


if __name__ == "__main__":
    main()
