"""Any OpenAI-compatible endpoint, through langchain-openai."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import openai
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from handrail.core.data import to_utf8
from handrail.core.loops import Kept
from handrail.core.text import shorten
from handrail.nodes.models.interface import ModelError, Prompt, Reply
from handrail.nodes.models.messages import to_langchain
from handrail.nodes.models.settings import address_of
from handrail.nodes.models.wire import Assembly, read_reply
from handrail.nodes.plan import ModelPlan

# A reply that is still arriving may take this many timeouts in all.
PATIENCE = 10


class _Exchange:
    """Carries a prompt through LangChain's `ainvoke`, and the untouched reply back."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self.reply: Reply | None = None

    def __repr__(self) -> str:
        return "handrail"


class _Chat(ChatOpenAI):
    """`ChatOpenAI`'s client, settings and callbacks, without its message conversion.

    That conversion costs more than all the rest of a run, drops fields that providers want back, and
    when streaming completes cut-off arguments: `{"amount": 12` would become a payment of 12.
    """

    async def send(self, prompt: Prompt, on_text: Callable[[str], Awaitable[None]] | None = None) -> Reply:
        body = {"model": self.model_name, "messages": prompt.messages, **(self.extra_body or {})}
        if prompt.tools:
            body["tools"] = prompt.tools
        if not (on_text or prompt.on_token):
            sent = await self.root_async_client.post(
                "/chat/completions", cast_to=bytes, content=to_utf8(body)
            )
            return read_reply(json.loads(sent))
        stream = await self.root_async_client.post(
            "/chat/completions",
            cast_to=object,
            content=to_utf8(body | {"stream": True, "stream_options": {"include_usage": True}}),
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )
        assembly = Assembly()
        async with stream:
            async for chunk in stream:
                if (text := assembly.add(chunk)) and prompt.on_token:
                    prompt.on_token(text)
                if text and on_text:
                    await on_text(text)
        return assembly.reply()

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        assert run_manager
        exchange, message_id = kwargs["exchange"], f"lc_run--{run_manager.run_id}"

        async def on_text(text: str) -> None:
            chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=message_id))
            await run_manager.on_llm_new_token(text, chunk=chunk)

        streams = any(hasattr(handler, "tap_output_aiter") for handler in run_manager.handlers)
        reply = exchange.reply = await self.send(exchange.prompt, on_text if streams else None)
        message = to_langchain(reply.message)
        tokens = {"input_tokens": reply.input_tokens or 0, "output_tokens": reply.output_tokens or 0}
        described = {
            "id": message_id,
            "usage_metadata": tokens | {"total_tokens": sum(tokens.values())},
            "response_metadata": {"model_name": self.model_name, "finish_reason": reply.finish_reason},
        }
        return ChatResult(generations=[ChatGeneration(message=message.model_copy(update=described))])


class Endpoint:
    def __init__(self, plan: ModelPlan) -> None:
        self._plan, self._address = plan, address_of(plan)
        self.id, self.provider = self._address.model_id, "openai"
        self._chat = Kept(self._connect)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[_Chat]:
        plan, address = self._plan, self._address
        async with openai.DefaultAioHttpClient() as http:
            chat = _Chat(
                model=address.model_id,
                base_url=address.base_url,
                api_key=SecretStr(address.api_key or "none"),
                timeout=plan.timeout,
                max_retries=plan.retries,
                extra_body=plan.params or None,
                http_async_client=http,
                use_responses_api=False,
                disable_streaming=True,
                cache=False,
            )
            chat.root_async_client = chat.root_async_client.copy(default_headers=self._headers())
            yield chat

    def _headers(self) -> dict[str, Any]:
        """The SDK adds headers from the environment. They are not for an endpoint that the flow declares."""
        withheld = []
        if self._plan.base_url:
            custom = [
                line.partition(":")[0].strip()
                for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
            ]
            withheld = ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        own = {"Authorization": f"Bearer {self._address.api_key or 'none'}"} if withheld else {}
        return {name: openai.omit for name in withheld if name.lower() != "authorization"} | own

    async def reply(self, prompt: Prompt) -> Reply:
        chat = await self._chat.get()
        try:
            async with asyncio.timeout(self._plan.timeout * (self._plan.retries + PATIENCE)):
                if not getattr(prompt.config.get("callbacks"), "handlers", None):
                    return await chat.send(prompt)
                exchange = _Exchange(prompt)
                messages = [to_langchain(message) for message in prompt.messages]
                await chat.ainvoke(messages, prompt.config, tools=prompt.tools, exchange=exchange)
                assert exchange.reply
                return exchange.reply
        except (openai.OpenAIError, TimeoutError, ValueError, ModelError) as error:
            problem = self._explain(error)
            key = self._address.api_key or ""
            raise ModelError(problem.replace(key, "[key]") if len(key) > 7 else problem) from None

    def _explain(self, error: Exception) -> str:
        if isinstance(error, openai.APIStatusError):
            said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            return f"answered HTTP {error.status_code}: {shorten(str(said), 500)}"
        # The aiohttp transport reports a dropped connection as a connect timeout.
        timed_out = "Timeout" in type(_root_cause(error)).__name__ or isinstance(
            _root_cause(error), asyncio.CancelledError
        )
        if timed_out:
            return f"did not answer within its timeout of {self._plan.timeout:g}s"
        if isinstance(error, openai.APIConnectionError):
            return "could not be reached"
        return "sent something that is not JSON" if isinstance(error, ValueError) else str(error)

    async def close(self) -> None:
        await self._chat.close()


def _root_cause(error: BaseException) -> BaseException:
    return _root_cause(error.__cause__) if error.__cause__ else error
