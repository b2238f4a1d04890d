"""The entry point of `python -m memory_pipeline.cli.mem`, which installed hooks may run."""

from memory_pipeline.cli.mem import main

main()
