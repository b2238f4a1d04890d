"""Play scripted debugging episodes with real tools, and score the lessons that `mem` draws."""

import json
import os
import subprocess
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec import Struct, convert

from benchmarks.timed_commands import BIN, MEM

COMMIT = "git init -q -b main && git add -A && git commit -q -m Start"
BY_PRODUCTS = ("__pycache__", ".pytest_cache", "CMakeFiles")
# The tools stay offline, and ignore the settings of whoever runs the benchmark.
ISOLATION = {
    "CARGO_NET_OFFLINE": "true",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "benchmark",
    "GIT_AUTHOR_EMAIL": "benchmark@example.invalid",
    "GIT_COMMITTER_NAME": "benchmark",
    "GIT_COMMITTER_EMAIL": "benchmark@example.invalid",
    "LC_ALL": "C",
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INDEX": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "npm_config_offline": "true",
    "npm_config_update_notifier": "false",
}


class Step(Struct, forbid_unknown_fields=True):
    run: str = ""
    exit: int = 0
    cwd: str = "."
    exports: dict[str, str] = {}
    edit: str = ""
    old: str = ""
    new: str = ""


class Lesson(Struct, forbid_unknown_fields=True):
    error: str
    fix: list[str]
    dead_ends: list[list[str]] = []


class Episode(Struct, forbid_unknown_fields=True):
    name: str
    files: dict[str, str]
    steps: list[Step]
    lessons: list[Lesson]
    noise: list[str]
    git: bool = True
    setup: str = ""


class Score(NamedTuple):
    expected: int
    real_fix: int
    anything_else: int
    dead_ends: int
    dead_ends_kept: int

    def __str__(self) -> str:
        return (
            f"{self.expected:>8} {self.real_fix:>9} {self.anything_else:>14} "
            f"{self.dead_ends_kept:>9} of {self.dead_ends:>2}"
        )


def total(scores: Iterable[Score]) -> Score:
    return Score(*map(sum, zip(*scores, strict=True)))


class Player:
    """Plays one episode in its own folder, through `mem run`, `mem capture` or neither."""

    def __init__(self, episode: Episode, scratch: Path, mode: str) -> None:
        self.episode, self.scratch, self.mode = episode, scratch, mode
        self.folder = scratch / "project"
        self.env = os.environ | ISOLATION
        self.env |= {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "POIMEN_HOME": str(scratch / "home"),
            "POIMEN_PROJECT": episode.name,
            "npm_config_cache": str(scratch / "npm"),
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def error(self, message: str) -> click.ClickException:
        return click.ClickException(f"{self.episode.name}: {message}")

    def shell(self, step: Step, *wrapper: str) -> str:
        done = subprocess.run(
            [*wrapper, "bash", "-c", step.run],
            cwd=self.folder / step.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = done.stdout.decode(errors="replace")
        if done.returncode != step.exit:
            raise self.error(f"`{step.run}` exited {done.returncode}, not {step.exit}.\n{output}")
        return output

    def mem(self, *arguments: str, stdin: str = "", allowed: int = 0) -> str:
        done = subprocess.run(
            [MEM, *arguments],
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode not in (0, allowed) or "Traceback" in done.stderr:
            raise self.error(f"`mem {arguments[0]}` exited {done.returncode}.\n{done.stderr}")
        return done.stdout

    def edit(self, name: str, old: str, new: str) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = path.read_bytes().decode() if path.exists() else ""
        if old and text.count(old) != 1:
            raise self.error(f"{name} does not hold {old!r} exactly once.")
        path.write_bytes((text.replace(old, new) if old else text + new).encode())

    def command(self, step: Step) -> str:
        output = self.shell(step, MEM, "run", "--") if self.mode == "run" else self.shell(step)
        if self.mode == "capture":
            saved = self.scratch / "output"
            saved.write_bytes(output.encode())
            self.mem(
                *("capture", "--cmd", step.run, "--exit", str(step.exit)),
                *("--output-file", str(saved), "--cwd", str(self.folder / step.cwd)),
            )
        self.env |= step.exports
        return output

    def play(self) -> dict[str, str]:
        """Play the episode. Map each lesson's error to the first failing output that had it."""
        for name, text in self.episode.files.items():
            self.edit(name, "", text)
        self.shell(Step(run=COMMIT if self.episode.git else ""))
        self.shell(Step(run=f"set -e\n{self.episode.setup}"))
        errors = {lesson.error for lesson in self.episode.lessons}
        outputs: dict[str, str] = {}
        for step in self.episode.steps:
            if step.edit:
                self.edit(step.edit, step.old, step.new)
                continue
            output = self.command(step)
            if step.exit:
                outputs = {error: output for error in errors if error in output} | outputs
        if unseen := errors - outputs.keys():
            raise self.error(f"no failing run showed {sorted(unseen)}.")
        if self.mode == "capture":
            self.mem("resolve", "--json")
        return outputs

    def exact_matches(self, output: str) -> list[dict[str, Any]]:
        answer = json.loads(self.mem("lookup", "--json", stdin=output, allowed=1) or "{}")
        return [match for match in answer.get("matches", []) if match["match"] == "exact"]


def advice(match: dict[str, Any]) -> str:
    """Return all the text that a match offers as the fix, without its diff's context lines."""
    changed = [line for line in match["diff"].splitlines() if line.startswith(("+", "-"))]
    return "\n".join([match["fix"], *match["commands"], *match["files"], *changed])


def contains_fix(match: dict[str, Any], lesson: Lesson) -> bool:
    return all(mark in advice(match) for mark in lesson.fix)


def score(
    episode: Episode, lesson: Lesson, output: str, matches: list[dict[str, Any]]
) -> tuple[Score, list[str]]:
    """Return the score of one lesson, and a description of each shortfall."""
    # Where the output shows several errors, the lessons of the others are rightly returned too.
    shown = [other for other in episode.lessons if other.error in output]
    own = [
        m
        for m in matches
        if contains_fix(m, lesson) or not any(contains_fix(m, other) for other in shown)
    ]
    found = any(contains_fix(match, lesson) for match in own)
    fixes = {mark for other in episode.lessons for mark in other.fix}
    wrong = {*BY_PRODUCTS, *episode.noise, *fixes} - set(lesson.fix)
    extras = sorted(mark for mark in wrong if any(mark in advice(match) for match in own))
    tried = "\n".join(text for match in own for text in match["dead_ends"])
    lost = [marks[0] for marks in lesson.dead_ends if not any(mark in tried for mark in marks)]
    faults = [] if found else ["lacks the fix" if own else "has no exact match"]
    faults += [f"holds {mark!r}" for mark in extras]
    faults += [f"lost the dead end {mark!r}" for mark in lost]
    dead_ends = len(lesson.dead_ends)
    return Score(1, found, bool(extras), dead_ends, dead_ends - len(lost)), faults


def report(player: Player) -> Score:
    episode, outputs = player.episode, player.play()
    scores, notes = [], []
    for lesson in episode.lessons:
        output = outputs[lesson.error]
        result, faults = score(episode, lesson, output, player.exact_matches(output))
        scores.append(result)
        notes += [f"    {lesson.error}: {fault}" for fault in faults]
    print(f"{episode.name:<26} {player.mode:<8}{total(scores)}", *notes, sep="\n", flush=True)
    return total(scores)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--check", is_flag=True, help="Play without `mem`, to validate the episodes.")
def main(names: tuple[str, ...], check: bool) -> None:
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    episodes = convert(data["episodes"], list[Episode])
    if unknown := set(names) - {episode.name for episode in episodes}:
        raise click.UsageError(f"No such episode: {', '.join(sorted(unknown))}.")
    if not check:
        print(f"{'Episode':<26} {'Through':<8}Expected  Real fix  Anything else  Dead ends kept")
    scores = []
    for number, episode in enumerate(episodes):
        if names and episode.name not in names:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            mode = "check" if check else ("run", "capture")[number % 2]
            player = Player(episode, Path(scratch).resolve(), mode)
            if check:
                player.play()
                print(f"{episode.name}: plays as declared", flush=True)
            else:
                scores.append(report(player))
    if scores:
        overall = total(scores)
        print(f"{'Total':<35}{overall}")
        print(
            f"{overall.real_fix / overall.expected:.0%} of lessons hold the real fix, and "
            f"{overall.anything_else / overall.expected:.0%} hold anything else."
        )


if __name__ == "__main__":
    main()
