"""Where a tool call stands among the messages of someone else's graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)

from handrail.core.data import digest
from handrail.core.errors import ConfigError


class ModelTurn(NamedTuple):
    name: str
    """It goes by the message before it, so a turn that a crash has lost comes back under the same name."""
    calls: list[ToolCall]


@dataclass(frozen=True)
class Exchange:
    """The user's latest message, and the model's turns since, up to the one with the call."""

    text: str
    message_id: str | None
    message_index: int
    turns: list[ModelTurn]
    """Latest first."""
    call_index: int
    is_continued: bool
    """The user's own message has been summarised or trimmed away."""
    receipts: list[Any]
    """The artifacts of the tool messages since."""

    @classmethod
    def around(cls, state: Any, call_id: str, args: Any) -> Self:
        for messages in _message_lists(state):
            for end in reversed(range(len(messages))):
                if isinstance(turn := messages[end], AIMessage):
                    ours = [index for index, call in enumerate(turn.tool_calls) if call["id"] == call_id]
                    if ours:  # some providers give several calls one id
                        index = next((n for n in ours if turn.tool_calls[n]["args"] == args), ours[0])
                        return cls._ending_at(messages, end, index)
        raise ConfigError(
            "the gate cannot find the message with this call; give the ToolNode the graph's state"
        )

    @classmethod
    def _ending_at(cls, messages: Sequence[Any], end: int, call_index: int) -> Self:
        turns, receipts, index, message = [], [], end, messages[end]
        while index and not isinstance(message, HumanMessage):
            (before,) = convert_to_messages([messages[index - 1]])
            if isinstance(message, AIMessage):
                turns.append(ModelTurn(digest(before.id or index)[:12], message.tool_calls))
            index, message = index - 1, before
            receipts += [before.artifact] if isinstance(before, ToolMessage) else []
        if isinstance(message, AIMessage):  # nobody has said anything before it
            turns.append(ModelTurn("first", message.tool_calls))
        is_own = (
            isinstance(message, HumanMessage)
            and message.additional_kwargs.get("lc_source") != "summarization"
        )
        return cls(
            str(message.text) if is_own else "", message.id, index, turns, call_index, not is_own, receipts
        )


def _message_lists(state: Any) -> Iterator[Sequence[BaseMessage]]:
    """A ToolNode may have been told to use another key than `messages`."""
    if isinstance(state, list):
        yield state
        return
    values = state if isinstance(state, Mapping) else vars(state)
    for name in sorted(values, key=lambda name: name != "messages"):
        if isinstance(values[name], list | tuple):
            yield values[name]
