"""`compile` and `Flow`: the Python interface. Each sync method is its async twin, run to the end."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from handrail.checkpointers.store import MemoryStore
from handrail.compiler.passes import Compiled, FlowPath, compile_plan
from handrail.core.errors import InputError, needs_extra
from handrail.core.events import Event
from handrail.core.identity import ANONYMOUS, DEFAULT_TENANT, checked_id
from handrail.core.loops import all_of, iterate_sync, run_sync, stop
from handrail.core.runs import Run
from handrail.runtime import operations
from handrail.runtime.executor import Observer
from handrail.runtime.inputs import Start, new_run
from handrail.runtime.services import Services
from handrail.storage import lifecycle, runs
from handrail.storage.audit import AuditEvent
from handrail.storage.audit import of_run as audit_trail
from handrail.storage.location import open_database
from handrail.tools.decorator import is_langchain_tool

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

P = ParamSpec("P")
T = TypeVar("T")
Listener = Callable[[Event], None]


def compile(
    path: FlowPath,
    *,
    db: str | os.PathLike[str] | None = None,
    tools: Sequence[Any] = (),
    models: Mapping[str, "BaseChatModel"] | None = None,
) -> "Flow":
    """Check a flow file and make it ready to run. Raises FlowError with all of its mistakes."""
    if is_langchain_tool(tools) or not isinstance(tools, Iterable) or not isinstance(models, Mapping | None):
        raise InputError("tools= takes a list, and models= a mapping of names to chat models")
    tools = list(tools)
    return Flow(compile_plan(path, tools), db, tools, models)


def _sync(
    method: Callable[Concatenate["Flow", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Flow", P], T]:
    @wraps(method)
    def twin(self: "Flow", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(method(self, *args, **kwargs))

    twin.__name__ = method.__name__.removeprefix("a")
    return twin


class Flow:
    """A compiled flow. One object serves any number of runs, threads and event loops."""

    def __init__(
        self,
        compiled: Compiled,
        db: str | os.PathLike[str] | None = None,
        tools: Sequence[Any] = (),
        models: Mapping[str, "BaseChatModel"] | None = None,
    ) -> None:
        self.name, self.description = compiled.plan.name, compiled.plan.description
        self.warnings = compiled.warnings
        self.services = Services(
            compiled, open_database(db, flow=(compiled.text.path, self.name)), tools, models or {}
        )
        self.store = MemoryStore(self.services.database)

    @cached_property
    def graph(self) -> CompiledStateGraph[Any, Any, Any, Any]:
        """An ordinary LangGraph graph. Invoked directly, it opens an anonymous run without permissions."""
        from handrail.runtime.graph import direct_graph

        return direct_graph(self.services).compile(self.services.saver, name=self.name)

    async def ainvoke(
        self,
        input: Any,
        *,
        config: RunnableConfig | None = None,
        on_event: Listener | None = None,
        **start: Unpack[Start],
    ) -> Run:
        """Run until the flow ends or needs a person."""
        return await operations.start(self.services, input, start, self._observer(config, on_event))

    def _observer(
        self, config: RunnableConfig | None, listener: Listener | None, tokens: bool = False
    ) -> Observer:
        return Observer(config, listener, tokens, closings=self.services.closings)

    async def astream(
        self, input: Any, *, config: RunnableConfig | None = None, **start: Unpack[Start]
    ) -> AsyncGenerator[Event, None]:
        """`ainvoke`, as events. The last is `run_finished` and holds the run."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        observer = self._observer(config, events.put_nowait, tokens=True)
        running = asyncio.create_task(operations.start(self.services, input, start, observer))
        running.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield Event.finishing(running.result())
        finally:
            await stop([running], timeout=None)

    def stream(
        self, input: Any, *, config: RunnableConfig | None = None, **start: Unpack[Start]
    ) -> Iterator[Event]:
        """`invoke`, as events. The last is `run_finished` and holds the run."""
        return iterate_sync(self.astream(input, config=config, **start))

    async def abatch(
        self,
        inputs: Iterable[Any],
        *,
        concurrency: int = 20,
        config: RunnableConfig | None = None,
        **start: Unpack[Start],
    ) -> list[Run]:
        """One run per input, in order. If any input does not fit, none is started."""
        if isinstance(inputs, str | Mapping) or concurrency < 1 or start.get("run_id") or start.get("thread"):
            raise InputError(
                "batch takes a list of inputs and a concurrency of at least 1, and no run_id or thread"
            )
        inputs, slots = list(inputs), asyncio.Semaphore(concurrency)
        if not isinstance(permissions := start.get("permissions") or (), str):
            start["permissions"] = list(permissions)
        for given in inputs:
            new_run(self.services.deployed, self.services.text, given, start)

        observer = self._observer(config, None)

        async def one(given: Any) -> Run:
            async with slots:
                return await operations.start(self.services, given, start, observer)

        return await all_of([one(given) for given in inputs])

    async def asubmit(self, input: Any, **start: Unpack[Start]) -> Run:
        """Record a run for a worker to advance, and return at once."""
        self.services.shared_database("submit")
        return await operations.submit(self.services, input, start)

    def work(
        self,
        stopping: threading.Event,
        *,
        concurrency: int = 20,
        per_tenant: int | None = None,
        grace: float = 20,
    ) -> None:
        """Be this flow's worker until `stopping` is set. A process can be one worker."""
        database = self.services.shared_database("a worker")
        self.services.check_environment(self.services.deployed, DEFAULT_TENANT)
        with needs_extra("workers", "a worker"):
            from handrail.runtime.worker import Worker
        Worker(self.services, database, concurrency, per_tenant).serve(stopping, grace)

    async def adecide(
        self,
        request_id: str,
        decision: str,
        value: Any = None,
        *,
        by: str | None = None,
        permissions: Iterable[str] = (),
        tenant: str | None = None,
        config: RunnableConfig | None = None,
        on_event: Listener | None = None,
    ) -> Run:
        """Answer a request and carry its run on. `permissions` are those of whoever decides."""
        decider, observer = operations.trusted_decider(by, permissions), self._observer(config, on_event)
        return await operations.decide(self.services, request_id, decision, value, decider, tenant, observer)

    async def aresume(
        self,
        run_id: str,
        *,
        force: bool = False,
        tenant: str | None = None,
        config: RunnableConfig | None = None,
        on_event: Listener | None = None,
    ) -> Run:
        """Go on after a crash or a retryable failure. `force` takes over from a lease that still holds."""
        return await operations.resume(self.services, run_id, force, tenant, self._observer(config, on_event))

    async def acancel(self, run_id: str, *, by: str = ANONYMOUS, tenant: str | None = None) -> Run:
        """End a run from any process. It starts no further write, and only an unknown outcome still needs an answer."""
        return await self.services.database.write(
            lifecycle.cancel, checked_id("run id", run_id), tenant, checked_id("name", by)
        )

    async def aget(self, run_id: str, *, tenant: str | None = None) -> Run:
        """The run as it stands, without advancing it."""
        record = await self.services.database.read(runs.find, checked_id("run id", run_id), tenant)
        return await self.services.database.read(lifecycle.view, record.key)

    async def aaudit(self, run_id: str, *, tenant: str | None = None) -> list[AuditEvent]:
        """The run's audit trail, oldest first."""
        record = await self.services.database.read(runs.find, checked_id("run id", run_id), tenant)
        return await self.services.database.read(audit_trail, record.key)

    async def aclose(self) -> None:
        """Stop its runs, wait for their writes, and close connections. A later call opens them again."""
        await self.services.close()

    def close(self) -> None:
        """`aclose`, run to the end."""
        run_sync(self.services.close(blocked=asyncio._get_running_loop()))

    invoke = _sync(ainvoke)
    submit = _sync(asubmit)
    batch = _sync(abatch)
    decide = _sync(adecide)
    resume = _sync(aresume)
    cancel = _sync(acancel)
    audit = _sync(aaudit)
    get = _sync(aget)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
