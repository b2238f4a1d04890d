"""Maintenance of a project: forget, verify, status, rebuild, snapshots and the Markdown vault."""
