"""Find the files of agents' histories, and pick the reader for each."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path

from memory_pipeline.integrations.agents import AGENTS
from memory_pipeline.integrations.agents.adapter import folder_from_env
from memory_pipeline.integrations.histories import claude, codex, gemini, opencode
from memory_pipeline.integrations.histories.history_file import HistoryFile
from memory_pipeline.integrations.histories.transcript import HistoryTranscript

_FILE_NAMES = ("*.jsonl", "*.jsonl.zst", "session-*.json", "opencode*.db")


def history_paths(agent: str) -> list[Path]:
    """Return the default folders and files of an agent's history that exist for this user."""
    folder, data = AGENTS[agent].user_folder(), folder_from_env("XDG_DATA_HOME", "~/.local/share")
    places = {
        "claude": [folder / "projects"],
        "codex": [folder / "sessions", folder / "archived_sessions"],
        "gemini": [folder / "tmp"],
        "opencode": sorted(data.glob("opencode/opencode*.db")),
    }
    return list(filter(os.path.exists, places.get(agent, [])))


def find_history_files(path: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """Return the files under a folder whose names suggest a history, or a given file itself."""
    if not path.is_dir():
        return [path]
    return sorted(
        Path(folder, name)
        for folder, _, names in os.walk(path, onerror=on_error)
        for name in names
        if any(fnmatch(name.lower(), pattern) for pattern in _FILE_NAMES)
    )


def read_transcripts(file: HistoryFile) -> Iterator[HistoryTranscript]:
    """Yield the conversations in a file, detecting from its content which agent wrote it."""
    if opencode.is_database(file.path):
        yield from opencode.read(file)
        return
    is_document = fnmatch(file.path.name.lower(), "session-*.json")
    entries = iter(gemini.entries_of_document(file)) if is_document else file.entries()
    for entry in entries:
        for reader in (claude, codex, gemini):
            if reader.is_entry(entry):
                yield reader.read(file.path, chain([entry], entries))
                return
