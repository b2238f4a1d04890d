"""Copies of the histories that real agents wrote."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

_RECORDED = Path(__file__).with_name("recorded_histories")
COMPLETE_RECORDINGS = [
    "claude-2.1.358",
    "codex-0.177.3",
    "codex-0.101.0",
    "gemini-0.72.0",
    "gemini-0.38.2",
    "opencode-1.19.5",
]
"""In each, a flag is corrected and a program is mended. Other calls are refused, or never end."""


def recording(name, folder):
    shutil.copytree(_RECORDED / name, folder, dirs_exist_ok=True)
    for dump in folder.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as database:
            database.executescript(f"BEGIN; {dump.read_text()} COMMIT;")
        dump.unlink()
    return folder
