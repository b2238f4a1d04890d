"""Erasing a leaked secret from a home's stored data, and keeping it from being stored again."""
