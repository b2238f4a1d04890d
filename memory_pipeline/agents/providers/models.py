"""How a user names a role's model, and the provider that each name opens."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from memory_pipeline.agents.providers import ModelProvider
from memory_pipeline.agents.providers.addresses import is_named
from memory_pipeline.agents.providers.presets import PRESETS, Preset
from memory_pipeline.config.settings import Settings

LEAST_THINKING = 1024

_Text = Annotated[str, Meta(min_length=1)]


class _Model(Struct, frozen=True, tag_field="provider", forbid_unknown_fields=True):
    pass


class AnthropicModel(_Model, frozen=True, tag="anthropic"):
    """A model behind the Messages API. `thinking` is a mode, or a budget of tokens."""

    model: _Text = "claude-sonnet-5-6"
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    thinking: (
        Literal["adaptive", "disabled", "between_tools"]
        | Annotated[int, Meta(ge=LEAST_THINKING)]
        | None
    ) = None
    max_tokens: Annotated[int, Meta(ge=1)] = 16_000
    base_url: Annotated[str, Meta(pattern=r"^https?://[^\s/@]+(/\S*)?$")] | None = None
    stall_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 300.0

    def __post_init__(self) -> None:
        if isinstance(self.thinking, int) and self.thinking >= self.max_tokens:
            raise ValueError("`thinking` must be less than `max_tokens`")


class CommandModel(_Model, frozen=True, tag="command", omit_defaults=True):
    """An agent's own command line, which reads the prompt on stdin: `argv`, or a `preset`."""

    argv: Annotated[tuple[str, ...], Meta(min_length=1)] = ()
    preset: Preset | None = None
    args: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.argv) == bool(self.preset):
            raise ValueError(f"A command has either `argv` or a `preset`: {', '.join(PRESETS)}")
        if self.args and not self.preset:
            raise ValueError("`args` go with a `preset`. Put them in `argv`")
        if not self.command_line()[0] or any("\0" in word for word in self.command_line()):
            raise ValueError("`argv` must start with a program, and hold no NUL")

    def command_line(self) -> tuple[str, ...]:
        return (*PRESETS[self.preset], *self.args) if self.preset else self.argv


class ReplayModel(_Model, frozen=True, tag="replay"):
    """Replies from a JSON file, which lists each agent's under its name."""

    receipts: _Text


Model = AnthropicModel | CommandModel | ReplayModel


def open_provider(model: Model, settings: Settings | None = None) -> ModelProvider:
    """Raises `InputError` at once for what would fail every call, such as a missing key."""
    match model:
        case AnthropicModel():
            from memory_pipeline.agents.providers.anthropic import AnthropicProvider

            return AnthropicProvider(
                model, sends_key=is_named(model.base_url, settings or Settings())
            )
        case CommandModel():
            from memory_pipeline.agents.providers.command import CommandProvider

            return CommandProvider(model.command_line())
        case ReplayModel():
            from memory_pipeline.agents.providers.replay import ReplayProvider

            return ReplayProvider.from_file(model.receipts)
