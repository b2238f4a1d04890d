"""Failure-to-fix lessons: teach them, look them up, and hand them on."""
