"""Prompts: render POML documents and their variables into requests for a model."""
