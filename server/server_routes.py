"""The server's own routes: health, metrics, signing in, and the console's page."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse

from handrail.core.errors import PermissionDeniedError
from handrail.server import schemas
from handrail.server.access import METRICS
from handrail.server.middleware import bearer_token, cookie_name, remember
from handrail.server.responses import Json
from handrail.server.routing import Caller, TheState
from handrail.storage import inbox
from handrail.storage.listing import Filter, latest

router = APIRouter(tags=["server"])
CONSOLE = Path(__file__).with_name("console")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"
}


def is_public(path: str) -> bool:
    return path in ("/", "/api/health") or path.startswith("/static/")


@router.get("/", include_in_schema=False)
async def console(request: Request, token: str = "") -> Response:
    if not token:
        return FileResponse(CONSOLE / "index.html", headers=_PAGE_HEADERS)
    if not ((tokens := request.app.state.tokens) and await tokens.identify(token)):
        return PlainTextResponse(
            "This link's token is not valid. A server makes a new one at each start.", 401
        )
    return remember(token, request, RedirectResponse("./", 303))  # which takes it out of the address bar


@router.get("/docs", include_in_schema=False)
async def documentation() -> Response:
    """FastAPI's own page loads its scripts from another host."""
    return RedirectResponse("./#/api", 303)


@router.get("/api/health", openapi_extra={"security": []})
async def health(state: TheState) -> dict[str, str]:
    """200 if the database answers, and 503 if not. It needs no token."""
    await state.database.read(latest, Filter(), 0)
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
async def metrics(state: TheState, access: Caller) -> Response:
    """For Prometheus. They cover all tenants, and need the permission `metrics:read`."""
    if not access.caller.holds(METRICS):
        raise PermissionDeniedError(f"metrics need the permission {METRICS}")
    for flow in state.flows:
        state.metrics.open_requests.labels(flow).set(
            await state.database.read(inbox.count, Filter(flow_names=(flow,)))
        )
    return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/api/me", response_model=schemas.Me)
async def me(request: Request, access: Caller) -> Json:
    """Who your token says that you are."""
    who, has_cookie = access.caller, cookie_name(request) in request.cookies
    return Json(
        {
            "tenant": who.tenant,
            "user": who.user,
            "permissions": sorted(who.permissions),
            "can_sign_out": has_cookie,
        }
    )


@router.post("/api/session", status_code=204)
async def sign_in(request: Request) -> Response:
    """Keep the bearer token in a cookie, for the console and the playground."""
    token, response = bearer_token(request), Response(status_code=204)
    return remember(token, request, response) if token and request.app.state.tokens else response


@router.delete("/api/session", status_code=204)
async def sign_out(request: Request) -> Response:
    """Remove that cookie."""
    return remember(None, request, Response(status_code=204))
