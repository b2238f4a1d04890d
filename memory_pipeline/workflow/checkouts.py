"""A run's worktrees, kept as its log says that they are."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from memory_pipeline.commands import end_orphans
from memory_pipeline.errors import InputError
from memory_pipeline.workflow.events import AttemptJudged, Checkpointed
from memory_pipeline.workflow.repository import Git, GitError
from memory_pipeline.workflow.runs import Run
from memory_pipeline.workflow.worktrees import Worktree


class Checkouts:
    """For the run's owner. Whatever is overwritten is first saved under `refs/poimen/<run>/`."""

    def __init__(self, run: Run, folder: Path | None = None) -> None:
        self._run, self.folder = run, folder or run.folder("worktrees")
        self.git = Git(Path(run.state.started.repository))

    def __getitem__(self, name: str) -> Worktree:
        return Worktree(self.git, self.folder / name)

    def take_over(self) -> None:
        """Clear up after an owner that was killed."""
        if self.folder.exists():
            end_orphans(self.folder)
        for name in self.names():
            self[name].unlock()

    def names(self) -> list[str]:
        return [path.name for path in sorted(self.folder.glob("[!.]*")) if self[path.name].exists()]

    def at(self, name: str, commit: str) -> Checkpointed:
        """The event that puts a worktree at a commit."""
        return Checkpointed(name, commit, self.git.tree_of(commit))

    def restore(self, saved: Checkpointed) -> Worktree:
        worktree = self[saved.worktree]
        if worktree.exists():
            with suppress(GitError):  # Files that git cannot add must not block the way back.
                self._keep_if_changed(saved)
        worktree.check_out(saved.commit, saved.tree)
        return worktree

    def prepare(
        self, saved: Checkpointed, base: str, set_up: Callable[[Worktree], None]
    ) -> Worktree:
        """`restore`, after the setup has run on `base`. What it did to tracked files is undone."""
        worktree = self.restore(saved)
        if (earlier := worktree.set_up_for()) != base:
            worktree.check_out(base)
            if earlier:
                worktree.scrub()
            worktree.copy_in(self._run.state.definition.copy)
            set_up(worktree)
            worktree.mark_set_up(base)
            worktree.check_out(saved.commit, saved.tree)
        return worktree

    def checkpoint(self, name: str) -> list[Checkpointed]:
        """The event to record if the files have changed."""
        last = self._run.state.worktrees[name]
        tree = self._keep_if_changed(last)
        return [] if tree == last.tree else [Checkpointed(name, last.commit, tree)]

    def keep(self, name: str, commit: str) -> None:
        self.git.keep(self._ref(name), self.git.tree_of(commit), commit)

    def retire(self, name: str, commit: str) -> None:
        """Remove a worktree, unless its files differ from a commit's."""
        with suppress(GitError):
            if self[name].exists() and self[name].save(commit) == self.git.tree_of(commit):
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
        self.git.point(ref, run.state.head)

    def _was_head(self, commit: str) -> bool:
        """Before a rewind."""
        return any(
            isinstance(one, AttemptJudged) and one.head == commit for one in self._run.events()
        )

    def _keep_if_changed(self, last: Checkpointed) -> str:
        if (tree := self[last.worktree].save(last.commit)) != last.tree:
            self.git.keep(self._ref(last.worktree), tree, last.commit)
        return tree

    def _ref(self, name: str) -> str:
        return f"refs/poimen/{self._run.name}/{name}"
