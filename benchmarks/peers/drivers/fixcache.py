"""fixcache's commands, called in one process."""

import io
import json
from contextlib import redirect_stdout

from lore_memory.cli import main


class Store:
    def __init__(self, folder: str) -> None:
        self._database = f"{folder}/fixcache.db"

    def teach(self, output: str, tool: str, fix: str) -> None:
        self._run("fix", "--steps", fix, "--", output)

    def lookup(self, output: str, tool: str) -> str | None:
        """The first fix for this very fingerprint. For a new one, fixcache offers only guesses."""
        answer = json.loads(self._run("darwin", "classify", "--json", "--", output))
        is_known = answer["fingerprint_stats"] and answer["candidates"]
        return answer["candidates"][0]["solution_steps"][0] if is_known else None

    def _run(self, *arguments: str) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            assert main(["--db", self._database, *arguments]) == 0
        return printed.getvalue()
