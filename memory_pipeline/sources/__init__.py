"""Sources of knowledge: find files, read and parse them, and cut them into chunks."""
