"""Move a project between homes, as one archive of its streams."""
