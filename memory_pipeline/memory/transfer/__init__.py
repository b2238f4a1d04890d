"""Export and import: moving a project between homes as one zip archive."""
