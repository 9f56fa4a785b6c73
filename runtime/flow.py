"""`compile` and `Flow`: the Python interface."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph

from handrail.compiler.passes import FlowPath
from handrail.core.errors import InputError, needs_extra
from handrail.core.events import Event
from handrail.core.identity import DEFAULT_TENANT, Identity
from handrail.core.loops import all_of, iterate_sync, stop
from handrail.core.runs import Run
from handrail.runtime import operations
from handrail.runtime.base import Listener, Location, Models, Runtime, sync
from handrail.runtime.inputs import Start, new_run


def compile(
    path: FlowPath,
    *,
    db: Location = None,
    tools: Sequence[Any] = (),
    models: Models = None,
) -> "Flow":
    """Check a flow file and make it ready to run. Raises FlowError with all of its mistakes."""
    return Flow.from_file(path, db, tools, models)


class Flow(Runtime):
    """A compiled flow. One object serves any number of runs, threads and event loops."""

    @cached_property
    def graph(self) -> CompiledStateGraph[Any, Any, Any, Any]:
        """An ordinary LangGraph graph. Its runs are anonymous, unless their config has an `identity`."""
        from handrail.runtime.graph import FlowGraph

        return FlowGraph.of(self.services, Identity())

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

    invoke = sync(ainvoke)
    submit = sync(asubmit)
    batch = sync(abatch)
    resume = sync(aresume)
