mem install claude   # Claude Code, in this project; add --user for all of them
mem doctor

mem install cursor   # Cursor
mem doctor

mem install codex    # Codex
mem doctor
