mem install claude --dry-run
mem install claude
mem uninstall claude
