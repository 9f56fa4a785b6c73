"""The whole server as one FastAPI app."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles

from handrail.server import flow_routes, request_routes, run_routes, schemas, server_routes
from handrail.server.app_state import AppState
from handrail.server.langserve import langserve_router
from handrail.server.middleware import AuthMiddleware, Identify, by_token
from handrail.server.responses import REPORTED, Json, response_for
from handrail.server.tokens import Tokens


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The door asks for the token, so FastAPI does not know of it."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}


class _Files(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        """Checked on each use, so that a new version never runs with the last one's modules."""
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"
        return response


async def _report(request: Request, error: Exception) -> Response:
    return response_for(error)


def create_app(state: AppState, identify: Tokens | Identify, max_body: int) -> FastAPI:
    refusal: Any = {"model": schemas.Error, "description": "Refused, with the cause. Nothing was changed."}
    app = _App(
        title="Handrail",
        version=version("handrail"),
        docs_url=None,
        redoc_url=None,
        default_response_class=Json,
        responses={"4XX": refusal, 503: refusal},
        exception_handlers=dict.fromkeys(REPORTED, _report),
        lifespan=lambda app: state.running(),
    )
    app.state.handrail, app.state.tokens = state, identify if isinstance(identify, Tokens) else None
    for routes in (run_routes, request_routes, flow_routes, server_routes):
        app.include_router(routes.router)
    app.include_router(langserve_router(state))
    app.mount("/static", _Files(directory=server_routes.CONSOLE))
    identify = by_token(identify) if isinstance(identify, Tokens) else identify
    app.add_middleware(AuthMiddleware, identify, max_body, server_routes.is_public)
    return app
