"""`poimen prompt list`, `render` and `check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from memory_pipeline.cli import output
from memory_pipeline.cli.command import command
from memory_pipeline.cli.output import count, plain
from memory_pipeline.config.locations import find_home
from memory_pipeline.config.settings import load_settings
from memory_pipeline.domain.errors import suggestion
from memory_pipeline.prompts.registry import (
    ROLES,
    PromptRegistry,
    json_object,
    open_registry,
    read_prompt_file,
    resolve_role,
)
from memory_pipeline.prompts.request import as_text

prompt = click.Group(
    "prompt",
    help="List, render and check the agents' prompts.",
    epilog="\b\nExample:\n  poimen prompt render judge",
)


@command(example="poimen prompt list")
def list_roles(project: str | None) -> None:
    """List the roles, with each one's document and variables."""
    registry = _registry()
    prompts = [
        {
            "role": role,
            "purpose": purpose,
            "file": registry.files[f"{role}.poml"].origin,
            "overridden": f"{role}.poml" in registry.overrides,
            "variables": sorted(registry.samples(role)),
        }
        for role, purpose in ROLES.items()
    ]
    overrides = sorted(registry.overrides)
    report = {"prompts": prompts, "folder": str(registry.folder), "overrides": overrides}
    output.result(report, _describe_roles)


@command(example="poimen prompt render judge --vars change.json --json")
@click.argument("role")
@click.option("--vars", "given", metavar="FILE.json", help="Values in place of the samples.")
@click.option("--system", default="", metavar="TEXT", help="Put this before the system prompt.")
@click.option("--raw", metavar="FILE", help="A Jinja template in place of the messages.")
def render(role: str, given: str | None, system: str, raw: str | None, project: str | None) -> None:
    """Show what a role's model is sent. With --json, as the request to the Messages API."""
    registry, role = _registry(), resolve_role(role)
    samples = registry.samples(role)
    values = {} if given is None else json_object(read_prompt_file(Path(given)))
    template = None if raw is None else read_prompt_file(Path(raw))
    request = registry.render(role, samples | values, system=system, raw=template)
    texts = [file.text for file in (*registry.overrides.values(), template) if file]
    output.warn(
        f"The {role} prompt does not use {name!r}. {suggestion(name, samples)}"
        for name in values
        if name not in samples and not any(name in text for text in texts)
    )
    tools = ", ".join(tool.name for tool in request.tools)
    output.result(
        msgspec.to_builtins(request), lambda _: [plain(as_text(request)), f"Tools: {tools}"]
    )


@command(example="poimen prompt check")
def check(project: str | None) -> int:
    """Render every role, and look for the mistakes that POML does not report."""
    from memory_pipeline.agents.tools.definitions import tool_mismatches
    from memory_pipeline.prompts.lint import check_prompts

    problems = check_prompts(_registry(), tool_mismatches)
    verdict = f"{count(len(ROLES), 'prompt')}, {count(len(problems), 'problem')}."
    output.result(
        {"ok": not problems, "problems": problems}, lambda _: [*map(plain, problems), verdict]
    )
    return 1 if problems else 0


prompt.add_command(list_roles, "list")
prompt.add_command(render)
prompt.add_command(check)


def _registry() -> PromptRegistry:
    home = find_home()
    return open_registry(home, load_settings(home))


def _describe_roles(report: dict[str, Any]) -> Iterator[str]:
    for one in report["prompts"]:
        yield f"{output.styled(one['role'], bold=True)}: {one['purpose']}"
        yield plain(f"  {one['file']}{' (yours)' if one['overridden'] else ''}")
        yield plain(f"  Variables: {', '.join(one['variables'])}")
    yield plain(f"Overrides in {report['folder']}: {', '.join(report['overrides']) or 'none'}")
