"""Runs of a single Skill outside any workflow: admitting them, and executing them."""
