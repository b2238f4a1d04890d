from memory_pipeline.agents.providers import ModelProvider
from memory_pipeline.agents.providers.model_config import (
    AnthropicModel,
    CommandModel,
    Model,
    ReplayModel,
    is_trusted_url,
)
from memory_pipeline.config.settings import Settings


def open_provider(model: Model, settings: Settings | None = None) -> ModelProvider:
    """Raises `InputError` at once for what would fail every call, such as a missing key."""
    match model:
        case AnthropicModel():
            from memory_pipeline.agents.providers.anthropic import AnthropicProvider

            return AnthropicProvider(
                model, sends_key=is_trusted_url(model.base_url, settings or Settings())
            )
        case CommandModel():
            from memory_pipeline.agents.providers.command import CommandProvider

            return CommandProvider(model.command_line())
        case ReplayModel():
            from memory_pipeline.agents.providers.replay import ReplayProvider

            return ReplayProvider.from_file(model.receipts)
