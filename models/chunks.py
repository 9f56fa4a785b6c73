"""Following the stream of a chat model that the caller passed in."""

import asyncio
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from handrail.models.interface import Meter, Tokens
from handrail.models.wire import Assembly, size_of_chunk


class ChunkHandler(BaseCallbackHandler):
    """Keeps streamed arguments as they were sent. LangChain completes those that were cut off."""

    run_inline = raise_error = True

    def __init__(self, tokens: Tokens | None, meter: Meter) -> None:
        self._loop, self._tokens, self._meter = asyncio.get_running_loop(), tokens, meter
        self.assembly, self.has_text = Assembly(), False
        self.message_id: str | None = None

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        pass

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        if (message := getattr(chunk, "message", None)) is None:
            return
        if size := _size_of(message):
            self._meter.add(size)
        for piece in getattr(message, "tool_call_chunks", ()):
            self.assembly.add_call({**piece, "function": {"name": piece["name"], "arguments": piece["args"]}})
        if message.text:
            self.message_id = message.id
            if self._tokens:
                self.has_text = True
                self._loop.call_soon_threadsafe(self._tokens.add, str(message.text))


def _size_of(piece: Any) -> int:
    delta = {"content": piece.content, "calls": getattr(piece, "tool_call_chunks", None)}
    return size_of_chunk(
        {"choices": [{"delta": delta | {"more": piece.additional_kwargs.get("reasoning_content")}}]}
    )
