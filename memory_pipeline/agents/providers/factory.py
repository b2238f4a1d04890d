"""Create the provider for a model's configuration."""

from memory_pipeline.agents.providers import ModelProvider
from memory_pipeline.agents.providers.anthropic import AnthropicProvider
from memory_pipeline.agents.providers.command import CommandProvider
from memory_pipeline.agents.providers.model_config import (
    AnthropicModel,
    CommandModel,
    Model,
    ReplayModel,
    is_trusted_url,
)
from memory_pipeline.agents.providers.replay import ReplayProvider
from memory_pipeline.config.settings import Settings


def open_provider(model: Model, settings: Settings | None = None) -> ModelProvider:
    """Return a model's provider. Raises `InputError` if no call could work, as with no API key."""
    match model:
        case AnthropicModel():
            return AnthropicProvider(
                model, sends_key=is_trusted_url(model.base_url, settings or Settings())
            )
        case CommandModel():
            return CommandProvider(model.command_line())
        case ReplayModel():
            return ReplayProvider.from_file(model.receipts)
