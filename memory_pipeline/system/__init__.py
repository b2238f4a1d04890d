"""Access to the operating system and the network: files, processes, git, text, YAML and HTTP."""
