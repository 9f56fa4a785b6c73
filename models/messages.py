"""From the chat format in a run's log to LangChain's messages."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import default_tool_parser


def to_langchain(message: dict[str, Any]) -> BaseMessage:
    content = message["content"] or ""
    match message["role"]:
        case "system":
            return SystemMessage(content)
        case "user":
            return HumanMessage(content)
        case "tool":
            return ToolMessage(content, tool_call_id=message["tool_call_id"])
    calls, invalid = default_tool_parser(message.get("tool_calls", []))
    # Every call has an answer in the transcript, so every call must be there, even an unreadable one.
    calls = [call if isinstance(call["args"], dict) else {**call, "args": {}} for call in calls]
    calls += [{"name": call["name"] or "", "args": {}, "id": call["id"]} for call in invalid]
    return AIMessage(content, tool_calls=calls, additional_kwargs=message.get("additional_kwargs", {}))
