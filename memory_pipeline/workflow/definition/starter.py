"""Create a first workflow: `poimen init`'s `workflow.yaml`, or the sample repository."""

import json
import shutil
from pathlib import Path

from memory_pipeline.config.locations import project_root
from memory_pipeline.domain.errors import InputError
from memory_pipeline.workflow.definition.loader import WORKFLOW_FILE
from memory_pipeline.workflow.git.repository import Git

# (file, setup, test command): the first file that the repository has decides.
_TOOLCHAINS = (
    ("uv.lock", "uv sync", "uv run --no-sync pytest -q"),
    ("poetry.lock", "poetry install", "poetry run pytest -q"),
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm test"),
    ("yarn.lock", "yarn install", "yarn test"),
    ("package-lock.json", "npm ci", "npm test"),
    ("package.json", "npm install", "npm test"),
    ("Cargo.toml", "cargo fetch", "cargo test"),
    ("go.mod", "go mod download", "go test ./..."),
    ("pyproject.toml", "", "python3 -m pytest -q"),
    ("setup.py", "", "python3 -m pytest -q"),
    ("pytest.ini", "", "python3 -m pytest -q"),
    ("Makefile", "", "make test"),
)


def write_workflow(folder: Path) -> Path:
    """Write a `workflow.yaml` that suits the repository's toolchain, and return its path."""
    top = Git(folder).top
    _, setup, verify = next((row for row in _TOOLCHAINS if (top / row[0]).exists()), ("", "", ""))
    text = (project_root() / "data/workflow.template.yaml").read_text("utf-8")
    for key, command, example in (("setup", setup, "npm ci"), ("verify", verify, "make test")):
        lines = f"{key}:\n  - run: {command}" if command else f"# {key}:\n#   - run: {example}"
        text = text.replace(f"@{key}@", lines)
    try:
        with open(top / WORKFLOW_FILE, "x", encoding="utf-8") as file:
            file.write(text.replace("@name@", json.dumps(top.name)))
    except FileExistsError as error:
        raise InputError(f"{top / WORKFLOW_FILE} exists already, and was left as it is.") from error
    except OSError as error:
        raise InputError(f"Cannot write {top / WORKFLOW_FILE}: {error.strerror}.") from error
    return top / WORKFLOW_FILE


def copy_sample(folder: Path) -> Path:
    """Create the sample repository in a new or empty folder."""
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Name a new folder.")
        litter = shutil.ignore_patterns("__pycache__")
        shutil.copytree(project_root() / "data/sample", folder, ignore=litter, dirs_exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
    return Git.create(folder, "Add the shop\n").top
