"""Read-only views of runs: status, attempt details, Skill history, statistics and replay."""
