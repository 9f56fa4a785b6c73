"""A `BaseChatModel` that the caller passed in."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables.config import merge_configs

from handrail.core.data import plain, to_json
from handrail.core.text import shorten
from handrail.core.threads import Caller, in_thread
from handrail.models.interface import ModelError, Overrun, Prompt, Reply
from handrail.models.messages import to_langchain
from handrail.models.reasoning import for_provider, mark
from handrail.models.wire import Assembly, read_reply, size_of_chunk

log = logging.getLogger("handrail")
_ALREADY_READ = ("tool_calls", "function_call", "refusal")


class _Pieces(BaseCallbackHandler):
    """Keeps streamed arguments as they were sent. LangChain completes those that were cut off."""

    run_inline = raise_error = True

    def __init__(self, prompt: Prompt) -> None:
        self._loop, self._meter = asyncio.get_running_loop(), prompt.meter
        self.assembly, self._tokens, self.has_text = Assembly(), prompt.tokens, False

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        pass

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        message = getattr(chunk, "message", None)
        if message and (size := _size_of(message)):
            self._meter.add(size)
        for piece in getattr(message, "tool_call_chunks", ()):
            self.assembly.add_call({**piece, "function": {"name": piece["name"], "arguments": piece["args"]}})
        if self._tokens and message and message.text:
            self.has_text = True
            self._loop.call_soon_threadsafe(self._tokens.add, str(message.text))


def _size_of(piece: Any) -> int:
    delta = {"content": piece.content, "calls": getattr(piece, "tool_call_chunks", None)}
    return size_of_chunk(
        {"choices": [{"delta": delta | {"more": piece.additional_kwargs.get("reasoning_content")}}]}
    )


class GivenModel:
    def __init__(self, chat: BaseChatModel, timeout: float) -> None:
        self._chat, self._timeout = chat, timeout
        self._loop: asyncio.AbstractEventLoop | None = None
        self.provider = type(chat).__name__
        self.id = str(getattr(chat, "model_name", None) or getattr(chat, "model", None) or self.provider)

    async def reply(self, prompt: Prompt) -> Reply:
        pieces = _Pieces(prompt)
        messages = [to_langchain(message) for message in for_provider(self.provider, prompt.messages)]
        try:
            async with asyncio.timeout(self._timeout):
                answer = await self._invoke(
                    self._with_tools(prompt), messages, merge_configs(prompt.config, {"callbacks": [pieces]})
                )
        except TimeoutError:
            raise ModelError(f"did not answer within {self._timeout:g}s") from None
        except Overrun:
            raise
        except Exception as error:
            log.debug("the model raised an exception", exc_info=True)
            raise ModelError(f"raised {type(error).__name__}: {shorten(str(error), 500)}") from error
        if prompt.tokens and answer.text and not pieces.has_text:
            prompt.tokens.add(str(answer.text))
        return mark(self.provider, _read(answer, pieces.assembly.calls()))

    async def _invoke(self, chat: Any, *arguments: Any) -> Any:
        """Its async client belongs to the first event loop that uses it. From others, use the sync one."""
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            with suppress(NotImplementedError):
                return await in_thread(Caller("", self.provider), partial(chat.invoke, *arguments))
        return await chat.ainvoke(*arguments)

    def _with_tools(self, prompt: Prompt) -> Any:
        if not prompt.tools:
            return self._chat
        try:
            return self._chat.bind_tools(prompt.tools)
        except NotImplementedError:
            return self._chat.bind(tools=prompt.tools)

    async def close(self) -> None:
        """The model is its caller's to close."""


def _read(answer: Any, streamed_calls: list[dict[str, Any]]) -> Reply:
    arguments = [(call, to_json(plain(call["args"]))) for call in answer.tool_calls]
    arguments += [(call, call["args"] or "unreadable") for call in answer.invalid_tool_calls]
    calls = [
        {"id": call["id"], "function": {"name": call["name"], "arguments": text}} for call, text in arguments
    ]
    metadata, usage = answer.response_metadata, answer.usage_metadata or {}
    stop = metadata.get("finish_reason") or metadata.get("stop_reason") or metadata.get("done_reason")
    # An integration keeps there what its provider wants back, such as reasoning and signatures.
    extras = {k: v for k, v in plain(answer.additional_kwargs).items() if v and k not in _ALREADY_READ}
    message = {"content": answer.content, "tool_calls": streamed_calls or calls, "additional_kwargs": extras}
    reply = read_reply(
        {
            "choices": [
                {
                    "message": message | {"refusal": answer.additional_kwargs.get("refusal")},
                    "finish_reason": stop,
                }
            ],
            "usage": {
                "prompt_tokens": usage.get("input_tokens"),
                "completion_tokens": usage.get("output_tokens"),
            },
        }
    )
    if isinstance(answer.content, list):  # blocks such as signed thinking must go back as they came
        reply.message["content"] = plain(answer.content)
    return reply
