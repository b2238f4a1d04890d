"""Poimen beside mem0, Chroma and fixcache, on the same model and data."""
