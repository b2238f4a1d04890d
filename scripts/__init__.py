"""Scripts for developing Poimen."""
