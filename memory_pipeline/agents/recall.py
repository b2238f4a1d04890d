"""Agents' access to memory. A failure of memory is reported, and never stops an agent's work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from memory_pipeline.domain.errors import PoimenError, first_line
from memory_pipeline.memory.capture.watched_run import WatchedRun
from memory_pipeline.memory.facade import memory_from_stores
from memory_pipeline.memory.lessons.results import Context, ContextItem, Match
from memory_pipeline.memory.store import Store
from memory_pipeline.signatures.failure import digest
from memory_pipeline.signatures.output_cleanup import OWN_MARK

EMPTY_CONTEXT = Context([], [], [], 0, "", [])
_MAX_FIXES = 5


class Recall:
    """Look-ups and capture in the given stores. With no stores, every look-up is empty."""

    def __init__(
        self, stores: Sequence[Store] = (), report: Callable[[str], object] = lambda _: None
    ) -> None:
        self.stores, self._report = stores, report

    def writable_stores(self) -> list[Store]:
        return [store for store in self.stores if store.caller.may("write", store.project)]

    def watch(self, command: str, folder: Path) -> Callable[[int, str], list[Match]]:
        """Start recording a command. Return a callback that takes its result and finds fixes."""
        watcher, actor = None, f"poimen-{digest([str(folder)])}"  # One actor per worktree.
        with self.reporting_errors():  # A lesson's use is counted in the store that holds it.
            stores = self.writable_stores()
            watcher = WatchedRun(stores, command, folder, actor) if stores else None

        def finish(status: int, output: str) -> list[Match]:
            with self.reporting_errors():
                if watcher:
                    seen = watcher.finish(status, output)
                    self._report_degraded(seen.degraded)
                    return seen.matches
            return []

        return finish

    def brief(self, checkout: Path) -> list[ContextItem]:
        """Return the summary of memory that a session starts with, as one prompt item or none."""
        with self.reporting_errors():
            if self.stores and (text := memory_from_stores(self.stores).brief(cwd=checkout).text):
                lines = (line.removeprefix(f"{OWN_MARK} ") for line in text.splitlines()[1:])
                project = self.stores[0].project
                return [ContextItem("brief", "\n".join(lines), "brief", project, "L1", 1)]
        return []

    def context(self, task: str, budget: int, output: str | None = None) -> Context | None:
        """Return memory's context for a task and an error's `output`, or `None` if memory fails."""
        with self.reporting_errors():
            if not self.stores:
                return EMPTY_CONTEXT
            memory = memory_from_stores(self.stores)
            context = memory.context(task=task, output=output, budget=budget)
            if output and not context.tier_1:  # No fix fits the error, so use the task's.
                context = memory.context(task=task, budget=budget)
            self._report_degraded(context.degraded)
            return context
        return None

    def fixes(self, output: str, *, or_hints: bool = False) -> list[Match]:
        """Return up to five safe fixes for an error, or with `or_hints` for similar ones."""
        with self.reporting_errors():
            if self.stores and output.strip():
                matches = memory_from_stores(self.stores).lookup(output, similar=or_hints)
                self._report_degraded(matches.degraded)
                fitting = (match for match in matches if or_hints or match.match == "exact")
                return [match for match in fitting if not match.harm][:_MAX_FIXES]
        return []

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Catch any exception in the block, and pass its message to the `report` callback."""
        try:
            yield
        except PoimenError as error:
            self._report(str(error))
        except Exception as error:  # noqa: BLE001
            self._report(f"{type(error).__name__}: {first_line(error)}.")

    def _report_degraded(self, reasons: Sequence[str]) -> None:
        for reason in reasons:
            self._report(reason)
