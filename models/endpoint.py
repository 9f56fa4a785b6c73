"""Any OpenAI-compatible endpoint, over aiohttp. The SDK's layers would take a quarter of a run's CPU."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

from handrail.core.data import digest, to_utf8
from handrail.core.loop_resource import LoopResource
from handrail.core.retrying import with_retries
from handrail.models.errors import fault
from handrail.models.interface import Meter, ModelError, Prompt, Reply, has_callbacks
from handrail.models.reasoning import for_provider, mark
from handrail.models.settings import address_of
from handrail.models.wire import Assembly, read_reply, size_of_chunk
from handrail.nodes.plan import ModelPlan

if TYPE_CHECKING:
    from handrail.models.traced import Traced

# A reply that is still arriving may take this many timeouts in all.
TIMEOUTS_PER_REPLY = 10
BACKOFF_SECONDS = 0.5
MAX_REPLY_BYTES = 100_000_000
# What is held without being understood, a whole body or one line of a stream, has no more for each token.
MAX_BYTES_PER_TOKEN, SMALLEST_BUFFER = 50, 1_000_000
OnText = Callable[[str], Awaitable[None]]


class Endpoint:
    def __init__(self, plan: ModelPlan) -> None:
        self.plan, self._address = plan, address_of(plan)
        self.id, self.provider = self._address.model_id, "openai"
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
        self._traced: Traced | None = None

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[aiohttp.ClientSession]:
        silence = self.plan.timeout
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            timeout=aiohttp.ClientTimeout(
                silence * TIMEOUTS_PER_REPLY, sock_connect=silence, sock_read=silence
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=None if self._avoids_proxy else self._proxy,
        ) as session:
            yield session

    async def reply(self, prompt: Prompt) -> Reply:
        if not has_callbacks(prompt.config):
            return await self.send(prompt)
        # In a thread, since the import takes seconds.
        self._traced = self._traced or await asyncio.to_thread(_traced, self)
        return await self._traced.reply(prompt)

    async def send(self, prompt: Prompt, on_text: OnText | None = None) -> Reply:
        body = {"model": self.id, "messages": for_provider(self._origin, prompt.messages), **self.plan.params}
        if prompt.tools:
            body["tools"] = prompt.tools
        if on_text or prompt.tokens:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        attempt = partial(self._attempt, to_utf8(body), prompt, on_text)
        try:
            reply = await with_retries(attempt, self.plan.retries, _is_transient, BACKOFF_SECONDS)
        except ModelError as error:
            key = self._address.api_key or ""
            raise ModelError(str(error).replace(key, "[key]") if len(key) > 7 else str(error)) from None
        return mark(self._origin, reply)

    async def _attempt(self, body: bytes, prompt: Prompt, on_text: OnText | None) -> Reply:
        session = await self._session.get()
        if prompt.tokens:
            prompt.tokens.start_over()
        prompt.meter.start_attempt()
        try:
            # The headers are not the session's, which aiohttp also sends to a proxy.
            async with session.post(
                self._url, data=body, headers=self._headers, allow_redirects=False
            ) as response:
                if response.status == 200 and response.content_type == "text/event-stream":
                    return await _read_stream(response, prompt, on_text)
                sent = bytearray()
                while chunk := await _next_chunk(response):
                    sent += chunk
                    _bound(sent, prompt.meter)
        except TimeoutError:
            raise ModelError(f"did not answer within its timeout of {self.plan.timeout:g}s", True) from None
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
        if prompt.tokens and reply.message["content"]:  # it ignored `stream`
            prompt.tokens.add(reply.message["content"])
        return reply

    async def close(self) -> None:
        await self._session.close()


def _traced(endpoint: Endpoint) -> "Traced":
    from handrail.models.traced import Traced

    return Traced(endpoint)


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


async def _read_stream(response: aiohttp.ClientResponse, prompt: Prompt, on_text: OnText | None) -> Reply:
    assembly = Assembly()
    async for lines in _lines(response, prompt.meter):
        for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            if data == b"[DONE]":
                assembly.is_done = True
            elif data:
                text = assembly.add(chunk := _json(data))
                if size := size_of_chunk(chunk):
                    prompt.meter.add(size)
                if text and prompt.tokens:
                    prompt.tokens.add(text)
                if text and on_text:
                    await on_text(text)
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
