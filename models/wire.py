"""Reading chat-completions replies, whole or streamed."""

import json
from contextlib import suppress
from typing import Any

from handrail.core.data import to_json
from handrail.core.text import shorten
from handrail.models import reasoning
from handrail.models.errors import fault
from handrail.models.interface import CUT_OFF, ModelError, Reply

_STOPPED_SHORT = ("length", "max_tokens", "model_length", "content_filter", "safety", "recitation")
MAX_TOKENS = 10**9
_BROKEN = ("error", "abort", "insufficient_system_resource", "network_error", "malformed_function_call")


def read_reply(body: Any) -> Reply:
    try:
        _raise_if_error(body)
        choice = body["choices"][0]
        reason = str(choice.get("finish_reason") or "").lower()
        if reason in _BROKEN:
            raise fault(None, choice.get("error") or f"it gave up the reply, as '{reason}'")
        ending = CUT_OFF if reason in _STOPPED_SHORT else reason or None
        message = _message(choice["message"])
        if reason == "tool_calls" and "tool_calls" not in message:
            raise ModelError("said that it calls tools, and sent no call", is_transient=True)
        if reason == "content_filter" and not (message["content"] or "tool_calls" in message):
            message["refusal"] = "its provider's content filter withheld the reply"
        return Reply(message, ending, *_tokens(body.get("usage") or {}))
    except (AttributeError, LookupError, TypeError):
        raise ModelError(f"sent something that is not a chat completion: {shorten(to_json(body))}") from None


def _raise_if_error(body: dict[str, Any]) -> None:
    if body.get("error") or body.get("object") == "error" or ("message" in body and "choices" not in body):
        raise fault(None, body)


def _tokens(usage: dict[str, Any]) -> tuple[int | None, int | None]:
    counts = (usage.get(name) for name in ("prompt_tokens", "completion_tokens", "total_tokens"))
    sent, received, total = (
        count if isinstance(count, int) and 0 < count < MAX_TOKENS else 0 for count in counts
    )
    # Gemini counts thinking only in the total.
    return sent or None, max(received, total - sent if sent else 0) or None


def _message(sent: dict[str, Any]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": text_of(sent.get("content"))}
    message |= {key: sent[key] for key in (*reasoning.FIELDS, "refusal") if sent.get(key)}
    for part in sent["content"] if isinstance(sent.get("content"), list) else ():
        if isinstance(part, dict) and part.get("type") == "refusal":
            message["refusal"] = part["refusal"]
    legacy = sent.get("function_call") or {}
    if calls := sent.get("tool_calls") or ([{"function": legacy}] if legacy.get("name") else []):
        message["content"] = message["content"] or None
        message["tool_calls"] = [_call(call) for call in calls]
    return message


def _call(sent: dict[str, Any]) -> dict[str, Any]:
    arguments = sent["function"].get("arguments")
    arguments = "" if arguments is None else arguments
    function = {
        "name": str(sent["function"].get("name") or ""),
        "arguments": arguments if isinstance(arguments, str) else to_json(arguments),
    }
    signature = {"extra_content": sent["extra_content"]} if sent.get("extra_content") else {}
    return {"id": str(sent.get("id") or ""), "type": "function", "function": function, **signature}


def text_of(content: Any) -> str:
    if isinstance(content, list):
        parts = (part if isinstance(part, dict) else {"type": "text", "text": part} for part in content)
        return "".join(part["text"] for part in parts if part.get("type") == "text")
    return str(content or "")


def size_of_chunk(chunk: Any) -> int:
    """The bytes of all the text that it adds to a reply: its answer, its reasoning and its calls."""
    choices = chunk.get("choices") if isinstance(chunk, dict) else None
    first = choices[0] if isinstance(choices, list) and choices else None
    return _size(first.get("delta")) if isinstance(first, dict) else 0


def _size(part: Any) -> int:
    if isinstance(part, dict):
        return sum(_size(value) for name, value in part.items() if name not in ("role", "type", "id"))
    if isinstance(part, list):
        return sum(1 + _size(item) for item in part)
    return len(part.encode(errors="replace")) if isinstance(part, str) else 0


def _is_another_call(call: dict[str, Any], piece: dict[str, Any]) -> bool:
    """Some providers give every call the index 0, or one id; others repeat the name in every piece."""
    function = piece.get("function") or {}
    if not (call["name"] and function.get("name")):
        return False
    if function["name"] != call["name"] or (piece.get("id") or call["id"]) != call["id"]:
        return True
    if not call["arguments"] or not call["arguments"][-1].rstrip().endswith("}"):
        return False
    with suppress(ValueError, RecursionError):
        json.loads("".join(call["arguments"]))
        return bool(function.get("arguments")) or not piece.get("id")
    return False


class Assembly:
    """Joins a stream's chunks into the body that the same request would have got unstreamed."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {key: [] for key in ("content", "refusal", *reasoning.TEXTS)}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[Any, dict[str, Any]] = {}
        self._finish_reason: str | None = None
        self._usage: Any = None
        self._signatures: dict[str, Any] = {}
        self._details: list[dict[str, Any]] = []
        self.is_done = False
        """The stream said that it has ended, which some do in place of a finish reason."""

    def add(self, chunk: Any) -> str:
        """Returns the text that this chunk adds."""
        try:
            _raise_if_error(chunk)
            self._usage = chunk.get("usage") or self._usage
            choice = (chunk.get("choices") or [{}])[0]
            if str(self._finish_reason).lower() not in (*_STOPPED_SHORT, *_BROKEN):
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
            delta = choice.get("delta") or {}
            self._signatures |= {k: delta[k] for k in ("extra_content", "thought_signature") if delta.get(k)}
            for detail in delta.get("reasoning_details") or ():
                self._add_detail(detail)
            for key, parts in self._texts.items():
                if delta.get(key):
                    parts.append(text_of(delta[key]))
            legacy = delta.get("function_call") or {}
            for piece in delta.get("tool_calls") or ([{"function": legacy}] if any(legacy.values()) else ()):
                self.add_call(piece)
            return text_of(delta.get("content"))
        except (AttributeError, LookupError, TypeError):
            raise ModelError(f"sent something that is not a chat chunk: {shorten(to_json(chunk))}") from None

    def _add_detail(self, piece: dict[str, Any]) -> None:
        """OpenRouter streams a block's text in pieces, and its signature last."""
        last = self._details[-1] if self._details else {}
        if "data" in piece or not last or any(last.get(key) != piece.get(key) for key in ("type", "index")):
            self._details.append(piece)
        else:
            for key, value in piece.items():
                is_text = key in ("text", "summary")
                last[key] = (last.get(key) or "") + (value or "") if is_text else value or last.get(key)

    def add_call(self, piece: dict[str, Any]) -> None:
        function, call_id = piece.get("function") or {}, piece.get("id")
        call = self._by_index.get(piece.get("index"))
        if call and call_id and call_id != call["id"] and not function.get("name"):  # calls may interleave
            call = next((other for other in self._calls if other["id"] == call_id), call)
        if call is None or _is_another_call(call, piece):
            call = self._by_index[piece.get("index")] = {
                "id": "",
                "name": "",
                "arguments": [],
                "extra_content": None,
            }
            self._calls.append(call)
        for key, value in [
            ("id", piece.get("id")),
            ("name", function.get("name")),
            ("extra_content", piece.get("extra_content")),
        ]:
            call[key] = call[key] or value
        if arguments := function.get("arguments"):
            call["arguments"].append(arguments if isinstance(arguments, str) else to_json(arguments))

    def calls(self) -> list[dict[str, Any]]:
        return [
            call | {"function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self._calls
        ]

    def reply(self) -> Reply:
        if self._finish_reason is None and not self.is_done:
            raise ModelError("broke off its stream before the reply was complete", is_transient=True)
        # A call with no arguments would run with its defaults, so it must be certain that none were meant.
        is_sound = self._finish_reason and all(call["name"] for call in self._calls)
        last_of_index = list(map(id, self._by_index.values()))
        if any(not (call["arguments"] or (is_sound and id(call) in last_of_index)) for call in self._calls):
            self._finish_reason = CUT_OFF
        message: dict[str, Any] = {key: "".join(parts) for key, parts in self._texts.items()}
        message |= {"tool_calls": self.calls(), "reasoning_details": self._details, **self._signatures}
        return read_reply(
            {"choices": [{"message": message, "finish_reason": self._finish_reason}], "usage": self._usage}
        )
