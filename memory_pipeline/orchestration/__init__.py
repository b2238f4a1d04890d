"""Start Prefect's server, register the deployments, and launch the flows."""

from memory_pipeline.config.locations import project_root


def installed_project() -> dict[str, str]:
    """Return the installed flows' folder, as a Prefect pull step that copies nothing."""
    return {"directory": str(project_root())}
