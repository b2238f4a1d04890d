"""`mem hook`."""

import click

from memory_pipeline.cli.command import CliCommand, command
from memory_pipeline.cli.inputs import MAX_PIPED_BYTES, read_input_bytes
from memory_pipeline.config.locations import find_home
from memory_pipeline.integrations.hook.dispatch import HookOptions, dispatch, hook_guard


class HookCommand(CliCommand):
    """A command that takes no mistake in its options amiss, since status 2 blocks an agent."""

    ignore_unknown_options = allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.resilient_parsing = not set(args) & set(ctx.help_option_names)
        return super().parse_args(ctx, args)


@command(example="mem hook --agent claude < event.json", kind=HookCommand)
@click.option("--agent", metavar="AGENT", help="Whose event it is. Default: told from the event.")
@click.option("--plugin", is_flag=True, help="Do nothing if the hook of `mem install` will answer.")
@click.option("--user", is_flag=True, help="Do nothing if the project's own hook will answer.")
def hook(agent: str | None, plugin: bool, user: bool, project: str | None) -> None:
    """Take an agent's event from stdin, and answer with the brief, a hold or a known fix.

    Agents call this, once `mem install` has told them to. It always exits 0.
    """
    with hook_guard():
        given = read_input_bytes("-", MAX_PIPED_BYTES)
        dispatch(find_home(), given, HookOptions(agent, user, plugin), project)
