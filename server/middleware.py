"""What every request passes first: who is calling, and whether the body is within bounds."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handrail.core.data import from_json
from handrail.core.identity import Identity
from handrail.server.access import Operator
from handrail.server.responses import REPORTED, response_for
from handrail.server.tokens import Tokens

Identify = Callable[[Request], Identity | Awaitable[Identity | None] | None]
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
]

caller: ContextVar[Identity] = ContextVar("caller")
"""Not in a LangChain config, which clients can write to, and which LangServe's /batch strips."""


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def cookie_name(request: Request) -> str:
    """Browsers share cookies between a host's ports."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"handrail_{port}" if port.isascii() and port.isdecimal() else "handrail"


def remember(token: str | None, request: Request, response: Response) -> Response:
    """Sign a browser in, or without a token, out."""
    response.set_cookie(
        cookie_name(request),
        token or "",
        max_age=None if token else 0,
        path=request.scope.get("root_path") or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="strict",
    )
    return response


def by_token(tokens: Tokens) -> Identify:
    async def identify(request: Request) -> Identity | None:
        is_bare = "authorization" not in request.headers
        token = request.cookies.get(cookie_name(request)) if is_bare else bearer_token(request)
        if identity := await tokens.identify(token) if token else None:
            return identity
        raise HTTPException(
            401, "send a valid token, as Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"}
        )

    return identify


@dataclass
class AuthMiddleware:
    """Closed by default, so that a route which is added later cannot be left open by mistake."""

    app: ASGIApp
    identify: Identify
    max_body: int
    is_public: Callable[[str], bool] = lambda path: False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = list(message.get("headers", ()))
                unless_set = [] if b"cache-control" in dict(headers) else [(b"cache-control", b"no-store")]
                message["headers"] = [*headers, *_HEADERS, *unless_set]
            await send(message)

        request = Request(scope, receive)
        if scope["method"] in ("GET", "HEAD") and self.is_public(route_path(scope)):
            return await self.app(scope, receive, send_with_headers)
        try:
            identity = await self._caller(request)
            unread: list[Message] = [{"type": "http.request", "body": await self._body(request)}]
        except ClientDisconnect:
            return None
        except REPORTED as error:
            return await response_for(error)(scope, receive, send_with_headers)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        earlier = caller.set(identity)
        try:
            return await self.app(scope, receive_again, send_with_headers)
        finally:
            caller.reset(earlier)

    async def _caller(self, request: Request) -> Identity:
        # The hook gets no way to read the body, whose size is not yet known to be within bounds.
        found = self.identify(Request(request.scope))
        identity = await found if inspect.isawaitable(found) else found
        if not identity:
            raise HTTPException(401, "you are not signed in")
        if request.method not in ("GET", "HEAD") and _is_from_another_site(request):
            raise HTTPException(403, "a page of another origin cannot act with your cookie")
        kind = Operator if isinstance(identity, Operator) else Identity
        return kind.of(identity.tenant, identity.user, identity.permissions, identity.claims)

    async def _body(self, request: Request) -> bytes:
        too_large = HTTPException(413, f"the body has more than {self.max_body} bytes")
        if int(request.headers.get("content-length", 0)) > self.max_body:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self.max_body:
                raise too_large
        try:
            if body:  # the parsers further on take NaN, repeated keys and any depth
                from_json(body.decode("utf-8-sig"))
        except ValueError as error:
            raise HTTPException(400, f"the body must be JSON, in UTF-8: {error}") from None
        return bytes(body)


def route_path(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def _is_from_another_site(request: Request) -> bool:
    """SameSite does not tell one port of a host from another, and a host app's cookie may lack it."""
    headers = request.headers
    if "cookie" not in headers or "authorization" in headers:
        return False
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
