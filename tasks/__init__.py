"""Prefect tasks: one thin wrapper for each stage of the library.

Prefect shows and stores what passes through it, so tasks hand each other paths, never text.
"""
