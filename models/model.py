"""The one way in which an agent calls a model, which is always a `BaseChatModel`."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables.config import merge_configs

from handrail.core.data import plain, to_json
from handrail.core.text import shorten
from handrail.core.threads import Caller, in_thread
from handrail.models.chunks import ChunkHandler
from handrail.models.interface import ModelError, Overrun, Prompt, Reply, has_callbacks
from handrail.models.messages import Message, to_langchain, to_openai
from handrail.models.reasoning import for_provider, mark
from handrail.models.verbatim import CallContext, VerbatimChatModel, call_context
from handrail.models.wire import read_reply

log = logging.getLogger("handrail")
_ALREADY_READ = ("tool_calls", "function_call", "refusal")


class Model:
    """A chat model that takes a `Prompt` and gives a `Reply`.

    Handrail's own chat models time, meter and read their replies themselves. For one that the caller
    passed in, this class does so from outside, and `timeout` is the limit on each reply.
    """

    def __init__(self, chat: BaseChatModel, timeout: float | None = None) -> None:
        self._chat, self._timeout = chat, timeout
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_own = isinstance(chat, VerbatimChatModel)
        if isinstance(chat, VerbatimChatModel):
            (self.provider, self.id), self._origin = chat.names, chat.origin
        else:
            self.provider = self._origin = type(chat).__name__
            self.id = str(getattr(chat, "model_name", None) or getattr(chat, "model", None) or self.provider)

    async def reply(self, prompt: Prompt) -> Reply:
        history = for_provider(self._origin, prompt.messages)
        if isinstance(self._chat, VerbatimChatModel):
            return mark(self._origin, await self._ask_own(self._chat, history, prompt))
        return mark(self._origin, await self._ask_given(self._convert(history, prompt), prompt))

    async def close(self) -> None:
        """A model that was passed in is its caller's to close."""
        if isinstance(self._chat, VerbatimChatModel):
            await self._chat.aclose()

    def _convert(self, history: list[Message], prompt: Prompt) -> list[BaseMessage]:
        earlier = prompt.converted.get(self._is_own, [])
        pairs = prompt.converted[self._is_own] = [
            pair if pair and pair[0] == message else (message, to_langchain(message, verbatim=self._is_own))
            for message, pair in zip_longest(history, earlier[: len(history)])
        ]
        return [converted for _, converted in pairs]

    async def _ask_own(self, chat: VerbatimChatModel, history: list[Message], prompt: Prompt) -> Reply:
        # The tools are already in OpenAI's format, so `bind_tools` would only copy them.
        tools: dict[str, Any] = {"tools": prompt.tools} if prompt.tools else {}
        context = CallContext(prompt.agent, prompt.path, prompt.tokens, prompt.meter)
        if not has_callbacks(prompt.config):  # then nobody would see LangChain's messages
            return await chat.complete({"messages": history, **tools}, context)
        earlier = call_context.set(context)
        try:
            return _read_own(await chat.ainvoke(self._convert(history, prompt), prompt.config, **tools))
        finally:
            call_context.reset(earlier)

    async def _ask_given(self, messages: list[BaseMessage], prompt: Prompt) -> Reply:
        chunks = ChunkHandler(prompt.tokens, prompt.meter)
        config = merge_configs(prompt.config, {"callbacks": [chunks]})
        try:
            async with asyncio.timeout(self._timeout):
                answer = await self._invoke(self._with_tools(prompt), messages, config)
        except TimeoutError:
            within = f"within {self._timeout:g}s" if self._timeout else "in time"
            raise ModelError(f"did not answer {within}") from None
        except Overrun:
            raise
        except Exception as error:
            log.debug("the model raised an exception", exc_info=True)
            raise ModelError(f"raised {type(error).__name__}: {shorten(str(error), 500)}") from error
        if prompt.tokens and answer.text and not chunks.has_text:
            prompt.tokens.add(str(answer.text))
        reply = _read_given(answer, chunks.assembly.calls())
        return replace(reply, message_id=chunks.message_id or answer.id)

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


def _read_own(answer: AIMessage) -> Reply:
    usage, message = answer.usage_metadata, to_openai(answer)
    if "tool_calls" in message:  # the agent may give them new ids, and a callback may have kept the answer
        message["tool_calls"] = list(map(dict, message["tool_calls"]))
    # A count of 0 stands for one that the provider left out.
    sent, received = (
        (usage["input_tokens"] or None, usage["output_tokens"] or None) if usage else (None, None)
    )
    return Reply(message, answer.response_metadata["finish_reason"], sent, received, message_id=answer.id)


def _read_given(answer: Any, streamed_calls: list[dict[str, Any]]) -> Reply:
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
