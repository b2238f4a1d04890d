"""Workflows: take a plan of steps to reviewed commits, with a log from which a run can resume."""
