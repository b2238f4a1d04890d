"""Configuration: the settings, the paths in Poimen's home, and which project a folder is in."""
