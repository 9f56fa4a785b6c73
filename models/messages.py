"""Between OpenAI's chat format, which the log and the wire use, and LangChain's messages."""

import itertools
import json
from contextlib import suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)

Message = dict[str, Any]
_numbers = itertools.count()  # cheaper than the random id that LangChain would give each message


def to_langchain(message: Message, verbatim: bool) -> BaseMessage:
    """With `verbatim`, `to_openai` gives the same message back. Other models would misread its raw fields."""
    content, number = message["content"] or "", f"prompt-{next(_numbers)}"
    match message["role"]:
        case "system":
            return SystemMessage(content, id=number)
        case "user":
            return HumanMessage(content, id=number)
        case "tool":
            return ToolMessage(content, id=number, tool_call_id=message["tool_call_id"])
    if verbatim:
        return verbatim_message(message, id=number)
    # Every call has an answer in the transcript, so every call must be there, even an unreadable one.
    calls = [
        {"name": call["function"]["name"], "args": _arguments(call) or {}, "id": call["id"]}
        for call in message.get("tool_calls", ())
    ]
    return AIMessage(content, tool_calls=calls, additional_kwargs=message.get("additional_kwargs", {}))


def verbatim_message(message: Message, **fields: Any) -> AIMessage:
    """An assistant's message, with the provider's own fields and raw calls in `additional_kwargs`."""
    calls, invalid = [], []
    for call in message.get("tool_calls", ()):
        named = {"name": call["function"]["name"], "id": call["id"]}
        if (arguments := _arguments(call)) is None:
            invalid.append(named | {"args": call["function"]["arguments"]})
        else:
            calls.append(named | {"args": arguments})
    raw = {key: value for key, value in message.items() if key not in ("role", "content")}
    content = "" if message["content"] is None else message["content"]
    return AIMessage(content, tool_calls=calls, invalid_tool_calls=invalid, additional_kwargs=raw, **fields)


def _arguments(call: Message) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call["function"]["arguments"] or "{}"), dict):
            return arguments
    return None


def to_openai(message: BaseMessage) -> Message:
    content, raw = message.content, message.additional_kwargs
    match message.type:
        case "system":
            return {"role": "system", "content": content}
        case "human":
            return {"role": "user", "content": content}
        case "tool" if isinstance(message, ToolMessage):
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
        case "ai" if "tool_calls" in raw:
            return {"role": "assistant", "content": None if content == "" else content, **raw}
        case "ai" if isinstance(message, AIMessage) and not message.tool_calls:
            return {"role": "assistant", "content": content, **raw}
    return convert_to_openai_messages([message])[0]
