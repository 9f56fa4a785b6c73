"""Running an ASGI app on a socket until the process is told to stop."""

import gc
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from handrail.core.errors import ConfigError

GRACE_SECONDS = 5
BACKLOG = 2048


class _Server(uvicorn.Server):
    on_ready: Callable[[], None]

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # what start-up has made lives as long as the process, so collections can skip it
        self.on_ready()


def listen(app: ASGIApp, host: str, port: int, on_ready: Callable[[str, bool], None]) -> None:
    """`on_ready` gets the URL, and whether other machines can reach it."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = bound.getsockname()[:2]
    ip = ipaddress.ip_address(address)
    shown = "localhost" if ip.is_unspecified else f"[{ip}]" if ip.version == 6 else ip
    # No access log: the sign-in link holds a token. No uvloop: it refuses some subprocesses of tools.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, lifespan="on", ws="none",
        backlog=BACKLOG, timeout_graceful_shutdown=GRACE_SECONDS, loop="asyncio",
    )  # fmt: skip
    server = _Server(config)
    server.on_ready = lambda: on_ready(f"http://{shown}:{port}", not ip.is_loopback)
    with bound, suppress(KeyboardInterrupt):
        server.run([bound])
