"""Decide from a lesson's evidence what kind it is, what in it mattered, and how far it applies."""
