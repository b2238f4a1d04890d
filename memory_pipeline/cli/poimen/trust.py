"""`poimen trust`."""

from pathlib import Path

import click

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.config.locations import find_home
from memory_pipeline.config.settings import load_settings
from memory_pipeline.workflow.definition.loader import WORKFLOW_FILE, read_definition
from memory_pipeline.workflow.engine.ownership import RunOptions, repository_of
from memory_pipeline.workflow.engine.permissions import Trust


@command(example="poimen trust")
@click.argument("file", required=False)
@click.option("--repo", metavar="DIR", help="Default: the repository around here.")
@click.option("--revoke", is_flag=True, help="Withdraw all that this repository was allowed.")
def trust(file: str | None, repo: str | None, revoke: bool, project: str | None) -> None:
    """Allow what a workflow that you did not write asks of this machine.

    FILE is the repository's workflow.yaml by default. What it asks for later needs this again.
    """
    home, git = find_home(), repository_of(RunOptions(file, repo))
    given, allowed = Trust(home, load_settings(home), git), []
    if revoke:
        given.revoke()
        lines = [f"No workflow of {git.top} is trusted."]
    else:
        given.grant(definition := read_definition(Path(file) if file else git.top / WORKFLOW_FILE))
        allowed = [permission.text for permission in given.asked(definition)]
        lines = [f"It may {text}." for text in allowed] or ["It asks for nothing that needs trust."]
    output.result(
        {"repository": str(git.top), "allowed": allowed}, lambda _: map(output.plain, lines)
    )
