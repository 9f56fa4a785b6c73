"""`handrail.mount`: the server inside a host's own FastAPI app."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from handrail.core.errors import ConfigError, InputError, needs_extra
from handrail.runtime.base import Runtime
from handrail.server.limits import MAX_BODY_BYTES, MAX_RUNS

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from handrail.server.middleware import Identify


def mount(
    app: "Starlette",
    flows: Runtime | Sequence[Runtime],
    *,
    path: str = "/handrail",
    identify: "Identify | None" = None,
    max_body: int = MAX_BODY_BYTES,
    max_runs: int = MAX_RUNS,
    max_runs_per_tenant: int | None = None,
) -> None:
    """Serve all that `handrail serve` does under `path`. Call it before the app starts.

    `identify(request)` returns the caller's `Identity`, or None for a 401. Without it, tokens are read as
    `handrail serve` reads them.
    """
    with needs_extra("server", "handrail.mount"):
        from handrail.server.access import operator_of
        from handrail.server.app import create_app
        from handrail.server.app_state import AppState
        from handrail.server.tokens import Tokens
    flows = [flows] if isinstance(flows, Runtime) else list(flows)
    if not all(isinstance(flow, Runtime) for flow in flows):
        raise InputError("mount takes what handrail.compile() or handrail.gate() has made")
    served = AppState(flows, max_runs, max_runs_per_tenant)
    who = identify or Tokens.from_environment(operator_of(flow.services.deployed for flow in flows))
    if not who:
        raise ConfigError(
            "nobody could get in: pass identify=, or set HANDRAIL_TOKEN, HANDRAIL_KEYS or a JWT"
        )
    app.mount(path.rstrip("/"), create_app(served, who, max_body))
    hosts_own = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(host: Any) -> AsyncIterator[Any]:  # a mounted app's own is never run
        async with hosts_own(host) as state, served.running():
            yield state

    app.router.lifespan_context = lifespan
