"""A run's worktrees, kept as its log says that they are."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from memory_pipeline.agents.sandbox import Sandbox
from memory_pipeline.domain.errors import InputError
from memory_pipeline.system.commands import end_orphans
from memory_pipeline.workflow.agent_settings import AgentSettings
from memory_pipeline.workflow.events import AttemptJudged, Checkpointed
from memory_pipeline.workflow.repository import Git, GitError
from memory_pipeline.workflow.runs import Run
from memory_pipeline.workflow.worktrees import Worktree

_WARN = logging.getLogger("poimen").warning


class Checkouts:
    """For the run's owner. Whatever is overwritten is first saved under `refs/poimen/<run>/`."""

    def __init__(
        self, run: Run, folder: Path | None = None, sandbox: Callable[[], Sandbox] = Sandbox
    ) -> None:
        self._sandbox = sandbox
        self._run, self.folder = run, folder or run.folder("worktrees")
        if not (top := run.repository() / ".git").exists():
            raise InputError(f"The run's repository is no longer at {top.parent}. Put it back.")
        self.git = Git(top.parent)

    def __getitem__(self, name: str) -> Worktree:
        return Worktree(
            self.git, self.folder / name, self._run.state.definition.copy, self._sandbox
        )

    def take_over(self) -> None:
        """Clear up after an owner that was killed."""
        if self.folder.exists():
            end_orphans(self.folder)
        for name in self.names():
            self[name].unlock()
            AgentSettings(self.git, self.folder / name).take_back()

    def names(self) -> list[str]:
        return [path.name for path in sorted(self.folder.glob("[!.]*")) if self[path.name].exists()]

    def at(self, name: str, commit: str) -> Checkpointed:
        """The event that puts a worktree at a commit."""
        return Checkpointed(name, commit, self.git.tree_of(commit))

    def restore(self, saved: Checkpointed) -> Worktree:
        worktree = self[saved.worktree]
        if worktree.exists():
            self._rescue(saved)
        worktree.check_out(saved.commit, saved.tree)
        return worktree

    def prepare(
        self, saved: Checkpointed, base: str, set_up: Callable[[Worktree], None]
    ) -> Worktree:
        """`restore`, after the setup has run on `base`. What it did to tracked files is undone."""
        worktree = self.restore(saved)
        if (earlier := worktree.set_up_for()) != base:
            if base == self._run.state.started.base and worktree.has_run_confined():
                worktree.remove()  # The setup may run unconfined, so nothing of an agent's stays.
                earlier = None
            worktree.check_out(base)
            if earlier:
                worktree.scrub()
            worktree.copy_in()
            set_up(worktree)
            worktree.mark_set_up(base)
            worktree.check_out(saved.commit, saved.tree)
        return worktree

    def checkpoint(self, name: str) -> list[Checkpointed]:
        """The event to record if the files have changed."""
        last = self._run.state.worktrees[name]
        if (tree := self[name].save(last.commit)) == last.tree:
            return []
        self.git.keep(self._ref(name), tree, last.commit)
        return [Checkpointed(name, last.commit, tree)]

    def keep(self, name: str, commit: str) -> None:
        self.git.keep(self._ref(name), self.git.tree_of(commit), commit)

    def retire(self, name: str, commit: str) -> None:
        """Remove a worktree, unless its files differ from a commit's."""
        worktree = self[name]
        with suppress(GitError):
            is_same = worktree.exists() and worktree.save(commit) == self.git.tree_of(commit)
            if is_same and not worktree.unsaved_submodules(commit):
                self.discard(name)

    def discard(self, name: str) -> None:
        """Remove a worktree in which nobody's work can be."""
        self[name].remove()

    def move_branch(self) -> None:
        """Point the run's branch at its head, unless somebody else has committed to it."""
        run, ref = self._run, f"refs/heads/{self._run.branch}"
        if (now := self.git.resolve(ref)) == run.state.head:
            return
        if now and not self.git.is_ancestor(now, run.state.head) and not self._was_head(now):
            raise InputError(
                f"The branch {run.branch} has commits that the run did not make. Rename it with "
                "`git branch -m`, and try again."
            )
        if now and self.git.is_checked_out(run.branch):
            _WARN("%s is checked out, so it is not moved. `accept` has all the work.", run.branch)
        elif not now and self.git.resolve("refs/heads/poimen"):
            raise InputError("Runs are on branches under poimen/. Rename your branch `poimen`.")
        else:
            self.git.point(ref, run.state.head)

    def _rescue(self, saved: Checkpointed) -> None:
        """Save what is about to be overwritten. If the log has never seen it, say where it is."""
        worktree, ref = self[saved.worktree], self._ref(saved.worktree)
        try:
            tree = worktree.save(saved.commit)
        except GitError as error:
            _WARN("%s The files of %s are now in %s.", error, saved.worktree, worktree.set_aside())
            return
        known = (saved.tree, self.git.tree_of(worktree.set_up_for() or saved.commit))
        if tree not in known and not self.git.has_kept(ref, tree):
            self.git.keep(ref, tree, saved.commit)
            _WARN(
                "%s had files newer than its checkpoint. `git show -m %s` has them.",
                saved.worktree,
                ref,
            )

    def _was_head(self, commit: str) -> bool:
        """Before a rewind."""
        return any(
            isinstance(one, AttemptJudged) and one.head == commit for one in self._run.events()
        )

    def _ref(self, name: str) -> str:
        return f"refs/poimen/{self._run.name}/{name}"
