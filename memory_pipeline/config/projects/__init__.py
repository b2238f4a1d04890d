"""The mapping from git repositories to projects, which survives renames, moves and new clones."""
