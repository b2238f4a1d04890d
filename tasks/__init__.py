"""Prefect tasks: one thin wrapper for each stage of the library.

Prefect shows and stores task arguments, so tasks pass each other paths and never text.
"""
