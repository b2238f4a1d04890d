"""Programs for those who work on Poimen."""
