"""`mem hook`: the command that coding agents run around each tool call."""

import click

from memory_pipeline.cli.command import CliCommand, command, flag, option
from memory_pipeline.cli.inputs import MAX_PIPED_BYTES, read_input_bytes
from memory_pipeline.config.locations import find_home
from memory_pipeline.integrations.hook.dispatch import HookOptions, dispatch, hook_guard


class HookCommand(CliCommand):
    """A command that ignores bad options, since exit status 2 would block the agent."""

    ignore_unknown_options = allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.resilient_parsing = not set(args) & set(ctx.help_option_names)
        return super().parse_args(ctx, args)


@command(example="mem hook --agent claude < event.json", kind=HookCommand)
@option("--agent AGENT", "The agent that it was installed for. Default: detected from the event.")
@flag("--plugin", "Run as the plugin's hook: be silent if one from `mem install` will answer.")
@flag("--user", "Run as the user-wide hook: be silent if the project's own will answer.")
def hook(agent: str | None, plugin: bool, user: bool, project: str | None) -> None:
    """Answer a coding agent's hook event, read from stdin.

    The answer is the brief, a held command, a known fix, or nothing. Agents call this once `mem
    install` has set them up. It always exits 0.
    """
    with hook_guard():
        payload = read_input_bytes("-", MAX_PIPED_BYTES)
        dispatch(find_home(), payload, HookOptions(agent, user, plugin), project)
