"""Start Prefect, and launch the flows by their entrypoints."""

from pathlib import Path


def project_root() -> Path:
    """The folder of `prefect.yaml`: package data in a wheel, and otherwise the checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "_project" if (package / "_project").is_dir() else package.parent
