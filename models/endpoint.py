"""Any OpenAI-compatible endpoint, as a LangChain chat model."""

import json
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import LangSmithParams
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai.chat_models.base import BaseChatOpenAI
from pydantic import SecretStr
from yarl import URL

from handrail.core.data import digest, to_utf8
from handrail.core.loop_resource import LoopResource
from handrail.core.retrying import with_retries
from handrail.models.errors import fault
from handrail.models.interface import Meter, ModelError, Reply
from handrail.models.messages import verbatim_message
from handrail.models.settings import ModelPlan, address_of
from handrail.models.verbatim import UNALTERED, CallContext, VerbatimChatModel, message_id_for
from handrail.models.wire import Assembly, read_reply, size_of_chunk

# A reply that is still arriving may take this many timeouts in all.
TIMEOUTS_PER_REPLY = 10
BACKOFF_SECONDS = 0.5
MAX_REPLY_BYTES = 100_000_000
# What is held without being understood, a whole body or one line of a stream, has no more for each token.
MAX_BYTES_PER_TOKEN, SMALLEST_BUFFER = 50, 1_000_000
# Given clients, langchain-openai builds none of its own.
_NO_CLIENT = object()


class _ChunkSender:
    """Shows a reply to LangGraph's `messages` mode and to `astream_events` as it arrives."""

    def __init__(self, run_manager: AsyncCallbackManagerForLLMRun) -> None:
        self._run_manager, self._message_id, self._has_begun = run_manager, message_id_for(run_manager), False

    async def send(self, text: str, **fields: Any) -> None:
        self._has_begun = True
        chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=self._message_id, **fields))
        await self._run_manager.on_llm_new_token(text, chunk=chunk)

    async def send_calls(self, reply: Reply) -> None:
        """LangGraph shows the whole message only if it showed no chunk, so calls after text need one."""
        if self._has_begun and (calls := verbatim_message(reply.message).tool_calls):
            await self.send("", tool_calls=calls, chunk_position="last")


class Endpoint(VerbatimChatModel, BaseChatOpenAI):
    """langchain-openai's chat model, with its requests sent over aiohttp and its replies read here.

    The SDK's layers would take a quarter of a run's CPU. The stock reader drops fields that providers
    want back, and when streaming completes cut-off arguments: `{"amount": 12` would pay 12.
    """

    def __init__(self, plan: ModelPlan) -> None:
        address = address_of(plan)
        # The key and the URL stay out of the fields, which LangChain shows to callbacks.
        fields: dict[str, Any] = {
            "model": address.model_id,
            "api_key": SecretStr("unused"),
            "client": _NO_CLIENT,
            "async_client": _NO_CLIENT,
            "openai_proxy": None,
            "extra_body": plan.params or None,
            "use_responses_api": False,
        }
        super().__init__(**fields, **UNALTERED)
        self._plan, self._address = plan, address
        base = URL(self._address.base_url)
        self._url, self._origin = (base / "chat/completions").with_query(base.query), digest(str(base))[:8]
        self._proxy = None if proxy_bypass(str(base.host)) else getproxies().get(base.scheme)
        self._avoids_proxy = bool(self._proxy) and base.scheme == "http" and self._address.has_secret
        """A proxy reads all of a plain HTTP request."""
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": "handrail",
            **self._address.headers,
        }
        self._tls = _tls() if base.scheme == "https" else True
        self._session = LoopResource(self._connect)

    @property
    def names(self) -> tuple[str, str]:
        return "openai", self.model_name

    @property
    def origin(self) -> str:
        return self._origin

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        """Traces hold the repr, and other fields are filled from the environment."""
        yield "model", self.model_name

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        """The inherited one is slow, and lists settings that are never sent."""
        named = {"_type": self._llm_type, "model": self.model_name, "model_name": self.model_name}
        return {**named, "stop": stop, **(self.extra_body or {}), **kwargs}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return LangSmithParams(ls_provider="openai", ls_model_name=self.model_name, ls_model_type="chat")

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[aiohttp.ClientSession]:
        silence = self._plan.timeout
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            timeout=aiohttp.ClientTimeout(
                silence * TIMEOUTS_PER_REPLY, sock_connect=silence, sock_read=silence
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=None if self._avoids_proxy else self._proxy,
        ) as session:
            yield session

    async def complete(
        self,
        request: dict[str, Any],
        context: CallContext,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
    ) -> Reply:
        chunks = _ChunkSender(run_manager) if run_manager and _wants_chunks(run_manager) else None
        body = {"model": self.model_name, **(self.extra_body or {}), **request}
        if chunks or context.tokens:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        reply = await self._send(to_utf8(body), context, chunks)
        if chunks:
            await chunks.send_calls(reply)
        return reply

    async def _send(self, body: bytes, context: CallContext, chunks: _ChunkSender | None) -> Reply:
        attempt = partial(self._attempt, body, context, chunks)
        try:
            return await with_retries(attempt, self._plan.retries, _is_transient, BACKOFF_SECONDS)
        except ModelError as error:
            problem, key = str(error), self._address.api_key or ""
        # Raised out here, since callbacks get the error, and the one that it replaces may quote the key.
        raise ModelError(problem.replace(key, "[key]") if len(key) > 7 else problem)

    async def _attempt(self, body: bytes, context: CallContext, chunks: _ChunkSender | None) -> Reply:
        session = await self._session.get()
        if context.tokens:
            context.tokens.start_over()
        context.meter.start_attempt()
        try:
            # The headers are not the session's, which aiohttp also sends to a proxy.
            async with session.post(
                self._url, data=body, headers=self._headers, allow_redirects=False
            ) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    return await _read_stream(response, context, chunks)
                sent = bytearray()
                while chunk := await _next_chunk(response):
                    sent += chunk
                    _bound(sent, context.meter)
        except TimeoutError:
            raise ModelError(f"did not answer within its timeout of {self._plan.timeout:g}s", True) from None
        except aiohttp.ClientSSLError:
            raise ModelError("has a TLS certificate or setup that cannot be trusted") from None
        except aiohttp.ClientConnectorError:
            why = "; its key is not sent through the proxy, so use an https:// URL" * self._avoids_proxy
            raise ModelError(f"could not be reached{why}", True) from None
        except (aiohttp.ClientError, OSError):
            raise ModelError("dropped the connection before its reply was complete", True) from None
        if response.status != 200:
            raise fault(response.status, _json_or_text(sent), response.headers)
        reply = read_reply(_json(sent))
        if context.tokens and reply.message["content"]:  # it ignored `stream`
            context.tokens.add(reply.message["content"])
        return reply

    async def aclose(self) -> None:
        await self._session.close()


def _wants_chunks(run_manager: AsyncCallbackManagerForLLMRun) -> bool:
    """Only a handler that feeds a stream has this method. Any other leaves the request as it is."""
    return any(hasattr(handler, "tap_output_aiter") for handler in run_manager.handlers)


def _tls() -> ssl.SSLContext:
    """The system's authorities, and certifi's for a Python that was installed without any."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, ModelError) and error.is_transient


def _json(sent: bytearray) -> Any:
    try:
        return json.loads(sent)
    except (ValueError, RecursionError):
        raise ModelError("sent something that is not JSON", True) from None


def _json_or_text(sent: bytearray) -> Any:
    with suppress(ModelError):
        return _json(sent)
    return sent.decode(errors="replace")


async def _next_chunk(response: aiohttp.ClientResponse) -> bytes:
    chunk = await response.content.readany()
    if response.content.total_bytes > MAX_REPLY_BYTES:
        raise ModelError(f"sent more than {MAX_REPLY_BYTES} bytes")
    return chunk


def _bound(unread: bytearray, meter: Meter) -> None:
    if len(unread) > max(SMALLEST_BUFFER, meter.room * MAX_BYTES_PER_TOKEN):
        meter.add(len(unread))


async def _read_stream(
    response: aiohttp.ClientResponse, context: CallContext, chunks: _ChunkSender | None
) -> Reply:
    assembly = Assembly()
    async for lines in _lines(response, context.meter):
        for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            if data == b"[DONE]":
                assembly.is_done = True
            elif data:
                text = assembly.add(chunk := _json(data))
                if size := size_of_chunk(chunk):
                    context.meter.add(size)
                if text and context.tokens:
                    context.tokens.add(text)
                if text and chunks:
                    await chunks.send(text)
    return assembly.reply()


async def _lines(response: aiohttp.ClientResponse, meter: Meter) -> AsyncIterator[list[bytearray]]:
    """As many as have come. aiohttp's own reader gives one at a time, and refuses a long one."""
    unfinished = bytearray()
    while chunk := await _next_chunk(response):
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            yield lines
        _bound(unfinished, meter)
    yield [unfinished]
