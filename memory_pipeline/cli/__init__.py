"""The command-line programs `mem` and `poimen`, which parse arguments and print results."""
