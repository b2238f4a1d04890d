"""Capture of commands: record each run, pair a failure with its fix, and extract the lesson."""
