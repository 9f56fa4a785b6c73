"""Reading chat-completions replies, whole or streamed."""

from typing import Any

from handrail.core.data import to_json
from handrail.core.text import shorten
from handrail.nodes.models.interface import ModelError, Reply


def read_reply(body: Any) -> Reply:
    try:
        if body.get("error"):
            raise ModelError(f"answered with an error: {shorten(to_json(body['error']), 500)}")
        choice, usage = body["choices"][0], body.get("usage") or {}
        tokens = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")]
        counts = [count if isinstance(count, int) and count > 0 else None for count in tokens]
        return Reply(_message(choice["message"]), choice.get("finish_reason"), *counts)
    except (AttributeError, LookupError, TypeError):
        raise ModelError(f"sent something that is not a chat completion: {shorten(to_json(body))}") from None


def _message(sent: dict[str, Any]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": text_of(sent.get("content"))}
    # Some providers want their reasoning and signatures back on the next turn.
    message |= {key: sent[key] for key in ("reasoning_content", "extra_content", "refusal") if sent.get(key)}
    if calls := sent.get("tool_calls"):
        message["content"] = message["content"] or None
        message["tool_calls"] = [_call(call) for call in calls]
    return message


def _call(sent: dict[str, Any]) -> dict[str, Any]:
    arguments = sent["function"].get("arguments") or ""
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


class Assembly:
    """Joins a stream's chunks into the body that the same request would have got unstreamed."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {"content": [], "reasoning_content": [], "refusal": []}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[Any, dict[str, Any]] = {}
        self._finish_reason: str | None = None
        self._usage: Any = None
        self._extra: Any = None

    def add(self, chunk: Any) -> str:
        """Returns the text that this chunk adds."""
        try:
            self._usage = chunk.get("usage") or self._usage
            choice = (chunk.get("choices") or [{}])[0]
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            delta = choice.get("delta") or {}
            self._extra = delta.get("extra_content") or self._extra
            for key, parts in self._texts.items():
                if delta.get(key):
                    parts.append(text_of(delta[key]))
            for piece in delta.get("tool_calls") or ():
                self.add_call(piece)
            return text_of(delta.get("content"))
        except (AttributeError, LookupError, TypeError):
            raise ModelError(f"sent something that is not a chat chunk: {shorten(to_json(chunk))}") from None

    def add_call(self, piece: dict[str, Any]) -> None:
        function, call = piece.get("function") or {}, self._by_index.get(piece.get("index"))
        # Some providers give every call the index 0. A new name with a new id, or none, is a new call.
        if call is None or (
            call["name"] and function.get("name") and not (call["id"] and piece.get("id") == call["id"])
        ):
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
        if self._finish_reason is None and self._usage is None:
            raise ModelError("broke off its stream before the reply was complete")
        message: dict[str, Any] = {key: "".join(parts) for key, parts in self._texts.items()}
        message |= {"tool_calls": self.calls(), "extra_content": self._extra}
        return read_reply(
            {"choices": [{"message": message, "finish_reason": self._finish_reason}], "usage": self._usage}
        )
