"""Start Prefect, and launch the flows by their entrypoints."""

from memory_pipeline.config.locations import project_root


def installed_project() -> dict[str, str]:
    """Have a worker run the flows of its own Poimen where they are, with nothing copied."""
    return {"directory": str(project_root())}
