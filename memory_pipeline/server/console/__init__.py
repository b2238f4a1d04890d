"""The web console: pages over the same library calls as the commands."""
