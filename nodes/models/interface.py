"""What an agent needs of a model. Messages and tools are in OpenAI's chat format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig


@dataclass(frozen=True)
class Prompt:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    config: RunnableConfig
    on_token: Callable[[str], None] | None = None


@dataclass(frozen=True)
class Reply:
    message: dict[str, Any]
    """Tool arguments are the text that the model sent. Nothing has repaired or completed them."""
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None


class ModelError(Exception):
    """The model gave no usable reply. The message names the cause and holds no key."""


class Model(Protocol):
    id: str
    provider: str

    async def reply(self, prompt: Prompt) -> Reply: ...
    async def close(self) -> None: ...
