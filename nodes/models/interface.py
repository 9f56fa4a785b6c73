"""What an agent needs of a model. Messages and tools are in OpenAI's chat format."""

from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig

CUT_OFF = "length"


def has_callbacks(config: RunnableConfig) -> bool:
    return bool(getattr(config.get("callbacks"), "handlers", None))


class Tokens(Protocol):
    """Where a reply's text goes as it arrives."""

    def add(self, text: str) -> None: ...

    def start_over(self) -> None:
        """What has come so far was from an attempt that failed."""


@dataclass(frozen=True)
class Prompt:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    config: RunnableConfig
    agent: str
    path: str
    """Of the sub-flow or item that the agent is in."""
    tokens: Tokens | None = None


@dataclass(frozen=True)
class Reply:
    message: dict[str, Any]
    """Tool arguments are the text that the model sent. Nothing has repaired or completed them."""
    finish_reason: str | None
    """`CUT_OFF`, for every way in which a provider says that it stopped the reply short."""
    input_tokens: int | None
    output_tokens: int | None
    fallback: str | None = None
    """The name of the model that gave it, if that was not the agent's own."""


class ModelError(Exception):
    """The model gave no usable reply. The message names the cause and holds no key."""

    def __init__(self, message: str, may_pass: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.may_pass, self.retry_after = may_pass, retry_after


class Model(Protocol):
    id: str
    provider: str

    async def reply(self, prompt: Prompt) -> Reply: ...
    async def close(self) -> None: ...
