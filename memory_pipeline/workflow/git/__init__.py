"""Git for workflows: the user's repository, a single worktree, and diffs."""
