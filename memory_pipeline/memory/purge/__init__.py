"""Erasing a leaked secret from every file of a home, and keeping it from being stored again."""
