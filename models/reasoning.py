"""Reasoning and its signatures. The provider that sent them wants them back, and no other may get them."""

from typing import Any

from handrail.models.interface import Reply

Message = dict[str, Any]
TEXTS = ("reasoning_content", "reasoning")
FIELDS = (*TEXTS, "reasoning_details", "extra_content", "thought_signature", "additional_kwargs")
_MARK = "sent_by"


def mark(origin: str, reply: Reply) -> Reply:
    parts = [reply.message, *reply.message.get("tool_calls", ())]
    if any(not part.keys().isdisjoint(FIELDS) for part in parts):
        reply.message[_MARK] = origin
    return reply


def for_provider(origin: str, messages: list[Message]) -> list[Message]:
    return [_as_sent_to(origin, message) if _MARK in message else message for message in messages]


def _as_sent_to(origin: str, message: Message) -> Message:
    withheld = (_MARK,) if message[_MARK] == origin else (_MARK, *FIELDS)

    def kept(part: Message) -> Message:
        return {key: value for key, value in part.items() if key not in withheld}

    calls = {"tool_calls": list(map(kept, message["tool_calls"]))} if "tool_calls" in message else {}
    return kept(message) | calls
