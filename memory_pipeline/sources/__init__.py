"""Find files, read them, and cut them into chunks."""
