"""What every command shares: lazy loading, common options, and errors of usage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from memory_pipeline.cli import output
from memory_pipeline.domain.errors import suggestion


class LazyGroup(click.Group):
    """Imports only the module of the command that is run."""

    def __init__(self, name: str, modules: Mapping[str, str], **options: Any) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        super().__init__(name, context_settings=settings, **options)
        self._modules = modules
        click.version_option(package_name="poimen", prog_name=name)(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            ctx.fail(f"No such command {cmd_name!r}. {suggestion(cmd_name, self._modules)}")
        module = import_module(f"{__package__}.{self._modules[cmd_name]}")
        found: click.Command = getattr(module, cmd_name + "_" * iskeyword(cmd_name))
        return found

    def status(self, arguments: Sequence[str]) -> int:
        """Run a command line, and return its exit status."""
        try:
            with self.make_context(self.name, list(arguments)) as context:
                return int(self.invoke(context) or 0)
        except click.exceptions.Exit as done:
            return done.exit_code
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.UsageError as error:
            output.mode["json"] = "--json" in arguments
            path = error.ctx.command_path if error.ctx else self.name
            return output.error(f"{error.format_message()}\nSee `{path} --help`.", error.exit_code)


class CliCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.ctx = ctx  # So that the error points to this command's help.
            raise


class TextCommand(CliCommand):
    """A command whose text may start with a dash, as in `mem add "--force loses commits"`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            hint = "Put `--` before a text that starts with a dash."
            refusal = click.UsageError(f"{error.format_message()} {hint}", ctx)
            text = next((arg for arg in args if arg.startswith(error.option_name)), "")
            if not self.is_text(text):
                raise refusal from error
            # The unknown option is the text only if there is no other, so a typo is still refused.
            rest = super().parse_args(ctx, [*(arg for arg in args if arg is not text), "--", text])
            if len(ctx.params["words"]) > 1:
                raise refusal from error
            return rest

    def is_text(self, argument: str) -> bool:
        return " " in argument


class SearchCommand(TextCommand):
    """One may search for a flag, as in `mem query --legacy-peer-deps`."""

    def is_text(self, argument: str) -> bool:
        return bool(argument)


def read_text_argument(words: tuple[str, ...]) -> str:
    """A `TextCommand`'s text: its words, or stdin for `-`."""
    if words != ("-",):
        return " ".join(words)
    from memory_pipeline.cli.inputs import read_input_text

    return read_input_text("-")


def command(
    example: str, kind: type[CliCommand] = CliCommand
) -> Callable[[Callable[..., object]], click.Command]:
    """A command with the common options. Its function takes `project`, and returns a status."""

    def decorate(function: Callable[..., object]) -> click.Command:
        name = function.__name__.strip("_").replace("_", "-")
        built = click.command(name, cls=kind, epilog=f"\b\nExample:\n  {example}")(function)
        built.params += [
            click.Option(["--project"], metavar="NAME", help="Default: this git repository's."),
            _mode("json", "Print one JSON object."),
            _mode("debug", "Show a traceback on an error."),
        ]
        return built

    return decorate


def _mode(name: str, help: str) -> click.Option:
    def remember(context: click.Context, option: click.Parameter, value: bool) -> None:
        output.mode[name] = value

    return click.Option(
        [f"--{name}"], is_flag=True, expose_value=False, callback=remember, help=help
    )
