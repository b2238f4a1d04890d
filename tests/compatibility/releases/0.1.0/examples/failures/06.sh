mem context --tool pytest --task "fix the failing import" --file failure.log --budget 2000
