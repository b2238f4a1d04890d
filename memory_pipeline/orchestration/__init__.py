"""Start Prefect, and launch the flows by their entrypoints."""
