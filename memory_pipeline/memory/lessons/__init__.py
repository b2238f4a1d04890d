"""Lessons, which pair an error with its fix: store, look up, present, export and sync them."""
