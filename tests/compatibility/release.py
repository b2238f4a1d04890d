"""Store what this version promises: `python -m tests.compatibility.release`.

`releases/VERSION.tar.gz` gets a home with every kind of stored data, an export of it, and the
commands' answers about it. `releases/VERSION/` gets the manual's examples, and the names that the
manual shows. Neither is ever overwritten.
"""

import json
import os
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from memory_pipeline import Memory
from memory_pipeline.cli.programs import MEM, POIMEN
from memory_pipeline.log.blobs import FileBlobs
from memory_pipeline.memory.capture.capture_log import CaptureLog
from memory_pipeline.memory.lessons.summaries import synthesize
from memory_pipeline.server.auth.tokens import TokenStore
from tests.compatibility.manual import examples, shown_names
from tests.support import ROOT, run, write
from tests.support.failure_outputs import missing
from tests.support.shop import Shop

RELEASES = Path(__file__).with_name("releases")
PROGRAMS = {"mem": MEM, "poimen": POIMEN}


def fill_memory(memory: Memory, folder: Path) -> list[str]:
    """Store every kind of record, and return the ids to ask `mem show` about."""
    memory._store.log._segment_bytes = 4096
    files = {
        "ports.md": "---\ntags: [ci]\n---\n# Ports\n\nUse 8080.\n\n# Logs\n\nThey are in /var/log.",
        "gone.md": "Soon deleted.",
        "tickets.jsonl": '{"id": 7, "text": "The café menu is in 日本語."}\n',
        "rules.toml": '[acme]\nnoise = ["^tick"]\n',
    }
    notes = write(folder / "notes", files)
    memory.learn([notes, notes / "tickets.jsonl"]), memory.rules(notes / "rules.toml")
    (notes / "gone.md").unlink()
    memory.learn(write(notes, {"ports.md": files["ports.md"].replace("8080", "8081")}))
    old = memory.add("Deploy on Fridays.", title="Deploys", tags=["ops"], meta={"ticket": 17})
    new = memory.add("Never deploy on Fridays.", source="chat://42", level="L2", supersedes=old.id)
    long = memory.add("\n\n".join(f"Step {number}. " + "Wait. " * 120 for number in range(2)))
    forgotten, restored, purged = (
        memory.add(f"Once {word}.") for word in ("bad", "good", "leaked")
    )
    memory.forget(forgotten.id), memory.forget(restored.id), memory.forget(restored.id, undo=True)
    taught = memory.teach(missing("toml"), "pip install toml", tool="python")
    for _ in range(2):
        captured = memory.capture("python app.py", exit=1, output=missing("yaml"), cwd=notes)
        memory.lookup(missing("yaml"))
        memory.capture("pip install pyyaml", exit=0, cwd=notes)
        memory.capture("python app.py", exit=0, cwd=notes)
        memory.resolve()
    CaptureLog(memory._store).archive(time.time() + 1)
    synthesize(memory._store)
    memory.purge(purged.id), memory.vault()
    kept = (old, new, long, forgotten, restored, purged, taught, captured)
    return [result.id for result in (*kept, *memory.lookup(missing("yaml")))]


def run_workflows(shop: Shop) -> list[str]:
    """Make an accepted run, a failed run and a Skill's run. Return the first two's names."""
    write(shop.top, {"AGENTS.md": "Keep functions short."})
    shop.poimen("skills", "import", "AGENTS.md")
    shop.skill("tidy", "governance.enter").skill("report", "custom")
    shop.define({"A.1.implement": "echo wrong > A.txt"}, verify=["! grep -s wrong A.txt"])
    write(shop.home, {"log/shop/runs/registry-learned": ""})  # It would name this checkout.
    accepted = shop.run(memory=True).run
    FileBlobs(shop.home / "blobs/shop/runs").archive(time.time() + 1)
    shop.poimen("accept", accepted)
    failed = shop.define({"*.plan": "say failure No."}, budget={"attempts": 1}).run().run
    write(shop.top, {"workflow.yaml": shop.file.read_text()})
    shop.poimen("skills", "trigger", "report", "--no-flow", "--request-id", "1")
    return [accepted, failed]


def questions(ids: list[str], runs: list[str]) -> list[list[str]]:
    return [
        *(["mem", "show", id] for id in ids),
        ["mem", "rules"],
        ["poimen", "runs"],
        ["poimen", "skills", "runs"],
        *(["poimen", command, name] for name in runs for command in ("status", "log")),
        *(["poimen", "skills", "show", id] for id in ("tidy", "report")),
    ]


def store_manual(checkout: Path, target: Path) -> None:
    """Write the examples of a checkout's README and docs, and the names that they show."""
    target.mkdir()
    names: set[str] = set()
    for path in (checkout / "README.md", *(checkout / "docs").rglob("*.md")):
        page = path.relative_to(checkout).with_suffix("").as_posix().removeprefix("docs/")
        write(target / "examples" / page, examples(path.read_text()))
        names |= shown_names(page, path.read_text())
    write(target, {"names.txt": "".join(f"{name}\n" for name in sorted(names))})


def store_home(target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="poimen-") as scratch:
        folder = Path(scratch)
        os.environ.update(POIMEN_HOME=f"{folder}/home", POIMEN_PROJECT="shop", POIMEN_NODE="node")
        with Memory() as memory:
            ids, runs = fill_memory(memory, folder), run_workflows(Shop(folder, folder / "home"))
            memory.export(folder / "shop.zip")
            records = memory.status().records
        facts = {
            "records": records,
            "token": TokenStore(folder / "home").issue("ada", {"shop": "read"}, None).token,
            "answers": [
                (words, json.loads(run(*words, "--json").stdout)) for words in questions(ids, runs)
            ],
        }
        write(folder, {"facts.json": json.dumps(facts, indent=1)})
        with tarfile.open(target, "x:gz") as archive:
            for name in ("home", "shop.zip", "facts.json"):
                archive.add(folder / name, name, filter=without_worktrees)


def without_worktrees(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.name == "home/worktrees" else member


if __name__ == "__main__":
    store_home(RELEASES / f"{version('poimen')}.tar.gz")
    store_manual(ROOT, RELEASES / version("poimen"))
