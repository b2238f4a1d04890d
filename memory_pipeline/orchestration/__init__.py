"""Start Prefect's server, register the deployments, and launch the flows."""

from memory_pipeline.config.locations import project_root


def installed_project() -> dict[str, str]:
    """Point a worker at its own installed flows, so it copies nothing. It is our pull step."""
    return {"directory": str(project_root())}
