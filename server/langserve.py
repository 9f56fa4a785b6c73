"""Each flow under LangServe's `add_routes`. The only module that knows LangServe."""

import asyncio
import json
import re
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self, cast

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, get_async_callback_manager_for_config
from langserve import CustomUserType, add_routes
from langserve.callbacks import AsyncEventAggregatorCallback
from langserve.serialization import WellKnownLCSerializer
from pydantic import BaseModel, Field, WithJsonSchema, create_model, model_validator
from pydantic_core import to_jsonable_python
from sse_starlette import EventSourceResponse

from handrail.core.data import digest
from handrail.core.errors import HandrailError, InputError, NotFoundError
from handrail.core.events import Event
from handrail.core.runs import Run, no_run
from handrail.server import schemas
from handrail.server.app_state import AppState
from handrail.server.jobs import Decision, Job, Operation, Repeat
from handrail.server.langchain_events import Relay
from handrail.server.middleware import caller
from handrail.server.responses import explain

_ENDPOINTS: Any = (
    *("invoke", "batch", "stream", "stream_log", "stream_events", "playground"),
    *("input_schema", "output_schema", "config_schema"),
)


class _Call(CustomUserType, schemas.Body):
    """`input` starts a run. `request_id` and `decision` answer a waiting one."""

    input: Any = None
    thread: schemas.Thread = None
    run_id: schemas.OwnRunId = None
    request_id: schemas.Id | None = None
    decision: schemas.Decision | None = None
    value: schemas.Value = None
    by: schemas.By = None

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        given = {name for name, value in self if value is not None}
        starts = "input" in given and given <= {"input", "thread", "run_id"}
        if not starts and given - {"value", "by"} != {"request_id", "decision"}:
            raise ValueError("give input (with thread and run_id), or request_id and decision (with value)")
        return self


def _without_null(part: Any) -> Any:
    if not isinstance(part, dict):
        return list(map(_without_null, part)) if isinstance(part, list) else part
    part = {key: _without_null(value) for key, value in part.items() if (key, value) != ("default", None)}
    if isinstance(options := part.get("anyOf"), list) and {"type": "null"} in options:
        others = [option for option in part.pop("anyOf") if option != {"type": "null"}]
        part = (others[0] if len(others) == 1 else {"anyOf": others}) | part
    return part


def _as_a_form(schema: dict[str, Any]) -> None:
    """The playground draws nothing for a schema with null in it, or with `anyOf` at its top."""
    schema["properties"] = _without_null(schema["properties"])
    schema |= {
        "if": {"required": ["request_id"]},
        "then": {"required": ["decision"]},
        "else": {"required": ["input"]},
    }


class _Order(NamedTuple):
    operation: Operation
    is_own: bool
    """The run is the caller's, who sees no more of a tool's result than its model does."""

    def shown(self, part: Event | Run) -> Any:
        return part.narrowed() if self.is_own else part


class _Served(Runnable[_Call, dict[str, Any]]):
    def __init__(self, state: AppState, flow: str) -> None:
        self.name, self._state, self._flow = flow, state, flow
        schema = state.flows[flow].deployed.input_schema
        # LangServe keeps models by name, and rebuilds one without its validators if the name is taken.
        self._call = create_model(
            f"Call_{digest(flow, schema)[:8]}",
            __base__=_Call,
            __doc__=_Call.__doc__,
            __cls_kwargs__={"title": flow, "json_schema_extra": _as_a_form},
            input=(Annotated[Any, WithJsonSchema(schema)], Field(default_factory=lambda: None)),
        )

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return cast(type[BaseModel], self._call)

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return schemas.RunOrRefusal

    def invoke(self, input: _Call, config: RunnableConfig | None = None, **kwargs: Any) -> dict[str, Any]:
        raise NotImplementedError("LangServe calls only the async methods")

    async def ainvoke(
        self, input: _Call, config: RunnableConfig | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        order = await self._order(input)
        return dict(order.shown(await self._launch(order).outcome()).as_data())

    async def abatch(self, inputs: list[_Call], config: Any = None, **kwargs: Any) -> list[dict[str, Any]]:
        """If one input does not fit, none starts. Once they have, a refusal must not hide the others' runs."""
        if len(inputs) > self._state.jobs.most:
            raise InputError(f"a batch takes at most {self._state.jobs.most} inputs")
        orders = [await self._order(each) for each in inputs]
        new_runs = sum(not isinstance(each.operation, Repeat | Decision) for each in orders)
        self._state.jobs.require_room(caller.get().tenant, new_runs)
        return list(await asyncio.gather(*(_outcome_or_refusal(self._launch(each), each) for each in orders)))

    async def astream(
        self, input: _Call, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Chunks of `events`, and then the run. They add up to the run with all its events."""
        job = self._launch(order := await self._order(input), streams=True)
        await job.accepted()
        config = ensure_config(config)
        callbacks = get_async_callback_manager_for_config(config)
        is_watched = not all(isinstance(each, AsyncEventAggregatorCallback) for each in callbacks.handlers)
        if not is_watched:
            async for events in job.follow():
                yield AddableDict(events=[order.shown(event).as_data() for event in events])
            yield AddableDict(await _outcome_or_refusal(job, order))
            return
        root = await callbacks.on_chain_start(
            None, input.model_dump(exclude_none=True), config.get("run_id"), name=self._flow
        )
        relay = Relay(root)
        async for events in job.follow():
            for event in events:
                await relay.send(order.shown(event))
        await relay.end_replies()
        yield (outcome := AddableDict(await _outcome_or_refusal(job, order)))
        await root.on_chain_end(outcome)

    async def _order(self, call: _Call) -> _Order:
        if call.request_id is None:
            return _Order(
                (await self._state.starting(self._flow, call.input, call.thread, call.run_id))[1], True
            )
        run, operation = await self._state.deciding(call.request_id, str(call.decision), call.value, call.by)
        if run.flow_name != self._flow:
            raise NotFoundError(f"the flow '{self._flow}' has no request '{call.request_id}'")
        return _Order(operation, self._state.access().owns(run))

    def _launch(self, order: _Order, streams: bool = False) -> Job:
        return self._state.jobs.launch(caller.get().tenant, order.operation, follows=streams, listens=streams)


async def _outcome_or_refusal(job: Job, order: _Order) -> dict[str, Any]:
    try:
        return dict(order.shown(await job.outcome()).as_data())
    except HandrailError as error:
        return no_run(explain(error)[1])


class _Serializer(WellKnownLCSerializer):
    """The stock one fails on a lone surrogate, and on an integer beyond 64 bits."""

    def dumps(self, obj: Any) -> bytes:
        return json.dumps(obj, ensure_ascii=False, default=to_jsonable_python).encode(errors="replace")

    def dumpd(self, obj: Any) -> Any:
        return json.loads(self.dumps(obj))


class _WithoutConfig(Request):
    """LangServe fails with a 500 on bodies of several shapes. A client's `config` is not used anyway."""

    async def json(self) -> Any:
        body = await super().json()
        if not isinstance(body, dict) or not isinstance(body.get("inputs", []), list):
            raise InputError('the body must be {"input": ...}, or for a batch {"inputs": [...]}')
        return {key: value for key, value in body.items() if key != "config"}


class _Route(APIRoute):
    """LangServe reports whatever goes wrong in a stream as a 500 inside a 200. Here a refusal has its status."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_status(request: Request) -> Response:
            if not re.fullmatch(
                r"((assets/)?[\w-]{1,99}\.\w{1,9})?", request.path_params.get("file_path", ""), re.ASCII
            ):
                raise NotFoundError("the playground has no such file")
            response = await handle(_WithoutConfig(request.scope, request.receive))
            if isinstance(response, EventSourceResponse):
                rest: Any = response.body_iterator
                first = await anext(rest)
                if first["event"] == "error":
                    await anext(rest)  # which raises the cause
                response.body_iterator = _starting_with(first, rest)
            return response

        return handle_with_status


async def _starting_with(first: Any, rest: Any) -> AsyncIterator[Any]:
    try:
        yield first
        async for item in rest:
            yield item
    finally:
        with suppress(RuntimeError):  # when a client has left, LangServe still tries to send it an error
            await rest.aclose()
        await rest.aclose()


def langserve_router(state: AppState) -> APIRouter:
    warnings.filterwarnings("ignore", ".*astream_log.*deprecated")  # which the playground uses
    router = APIRouter(route_class=_Route)
    for flow in state.flows:
        add_routes(
            router,
            _Served(state, flow),
            path=f"/{flow}",
            config_keys=(),
            enabled_endpoints=_ENDPOINTS,
            serializer=_Serializer(),
        )
    return router
