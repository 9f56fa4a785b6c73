"""What an agent gives a model, and gets back. Messages and tools are in OpenAI's chat format."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage
    from langchain_core.runnables import RunnableConfig

CUT_OFF = "length"
TYPICAL_BYTES_PER_TOKEN = 4


def has_callbacks(config: "RunnableConfig") -> bool:
    return bool(getattr(config.get("callbacks"), "handlers", None))


class Tokens(Protocol):
    """Where a reply's text goes as it arrives."""

    def add(self, text: str) -> None: ...

    def start_over(self) -> None:
        """What has come so far was from an attempt that failed."""


class Overrun(Exception):
    """A reply went on past what the run may spend, and was cut."""


@dataclass
class Meter:
    """Counts a reply as it arrives, by estimate, since a provider reports usage only at the end."""

    room: float = math.inf
    tokens: float = 0
    """Over all attempts, as each is paid for."""
    _before_attempt: float = 0

    def add(self, size: int) -> None:
        """One piece of a stream, of that many bytes. It is at least one token."""
        self.tokens += max(1, size / TYPICAL_BYTES_PER_TOKEN)
        if self.tokens > self.room:
            raise Overrun

    def start_attempt(self) -> None:
        self._before_attempt = self.tokens

    @property
    def wasted(self) -> int:
        """By the attempts before the last."""
        return int(self._before_attempt)


Converted = dict[bool, list[tuple[dict[str, Any], "BaseMessage"]]]
"""The last prompt's messages beside their LangChain forms, by whether those are verbatim."""


@dataclass(frozen=True)
class Prompt:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    config: "RunnableConfig"
    agent: str
    path: str
    """Of the sub-flow or item that the agent is in."""
    tokens: Tokens | None = None
    meter: Meter = field(default_factory=Meter)
    converted: Converted = field(default_factory=dict)
    """Pass the same one at each turn of a conversation, and only its new messages are converted."""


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
    message_id: str | None = None
    """The id under which LangGraph's `messages` mode showed it."""


class ModelError(Exception):
    """The model gave no usable reply. The message names the cause and holds no key."""

    def __init__(self, message: str, is_transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.is_transient, self.retry_after = is_transient, retry_after
