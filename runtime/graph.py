"""`flow.graph`: the flow's own graph, with a run opened and closed around each invocation."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateUpdate

from handrail.core.data import plain
from handrail.core.errors import InputError, NotFoundError
from handrail.core.expressions import as_text
from handrail.core.identity import Identity
from handrail.core.loops import run_sync
from handrail.nodes.context import driven
from handrail.nodes.state import first_state
from handrail.runtime.callers import Caller
from handrail.runtime.handlers import sparing_threads
from handrail.runtime.invocation import Invocation, run_id_in
from handrail.runtime.services import Services
from handrail.storage import runs

Steps = Sequence[Sequence[StateUpdate]]
_SETTINGS = ("checkpointer", "store", "cache", "config", "interrupt_before_nodes", "interrupt_after_nodes")


class FlowGraph(CompiledStateGraph[Any, Any, Any, Any]):
    def __init__(self, *, services: Services, identity: Identity, **compiled: Any) -> None:
        super().__init__(**compiled)
        self.services, self.identity = services, identity

    @classmethod
    def of(cls, services: Services, identity: Identity, **settings: Any) -> "FlowGraph":
        """Its runs are `identity`'s, unless their config has another."""
        return cls(services=services, identity=identity, **vars(services.graph(services.deployed)) | settings)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        config, state, stop = self._merged(config), dict[str, Any](), None
        if self._may_resume(input, config):
            with suppress(ValueError):  # there is no checkpointer
                state = (await self.aget_state(config)).values
        input = self._with_first_state(input)
        graph, invocation = await self._prepare(input, state, config, options)
        try:
            chunks: Any = CompiledStateGraph.astream(
                graph, input, driven(sparing_threads(config), invocation), **options
            )
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        except BaseException as error:
            stop = error
            raise
        finally:
            await invocation.close(stop)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        config, state, stop = self._merged(config), dict[str, Any](), None
        if self._may_resume(input, config):
            with suppress(ValueError):
                state = self.get_state(config).values
        input = self._with_first_state(input)
        graph, invocation = run_sync(self._prepare(input, state, config, options))
        try:
            chunks: Any = CompiledStateGraph.stream(graph, input, driven(config, invocation), **options)
            with closing(chunks):
                yield from chunks
        except BaseException as error:
            stop = error
            raise
        finally:
            run_sync(invocation.close(stop))

    def bulk_update_state(self, config: RunnableConfig, supersteps: Steps) -> RunnableConfig:
        return super().bulk_update_state(config, self._completed(supersteps, self.get_state(config).values))

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Steps) -> RunnableConfig:
        state = await self.aget_state(config)
        return await super().abulk_update_state(config, self._completed(supersteps, state.values))

    def _completed(self, supersteps: Steps, state: dict[str, Any]) -> Steps:
        """An edit drops the next nodes. Edges name theirs again, but tool nodes have none."""
        onward = {each["at"] for each in state.get("active", {}).values()} & self.nodes.keys()

        def completed(update: StateUpdate) -> StateUpdate:
            if update.as_node == START:  # Studio sends an edited input this way
                return update._replace(values=self._with_first_state(update.values))
            if onward and isinstance(update.values, dict) and update.as_node in (None, *self.nodes):
                return update._replace(values=Command(update=update.values, goto=sorted(onward)))  # type: ignore[arg-type]
            return update

        return [[completed(StateUpdate(*update)) for update in step] for step in supersteps]

    def _with_first_state(self, input: Any) -> Any:
        """It names a run, which the first node then creates. If LangGraph resumes instead, it goes unused."""
        if input is None or isinstance(input, Command):
            return input
        values = input if isinstance(input, Mapping) else getattr(input, "__dict__", {})
        given, messages = values.get("input"), values.get("messages") or []
        messages = list(messages) if isinstance(messages, list) else [messages]
        said = [] if given is None else [HumanMessage(as_text(plain(given)))]
        first = first_state(self.services.deployed, f"run_{runs.new_key()}")
        return first | {"input": given, "messages": messages + said, "output": None, "results": {}}

    def _merged(self, config: RunnableConfig | None) -> RunnableConfig:
        """With what `with_config` has said of the thread and the identity."""
        config = ensure_config(config)
        return {
            **config,
            "configurable": (self.config or {}).get("configurable", {}) | config["configurable"],
        }

    def _may_resume(self, input: Any, config: RunnableConfig) -> bool:
        """A parent graph gives its input again when it resumes."""
        where = config["configurable"]
        return "thread_id" in where and (
            input is None or isinstance(input, Command) or "checkpoint_ns" in where
        )

    async def _prepare(
        self, input: Any, state: dict[str, Any], config: RunnableConfig, options: dict[str, Any]
    ) -> tuple[CompiledStateGraph[Any, Any, Any, Any], Invocation]:
        """A run that is under way goes on in the flow that it began with."""
        services, caller, plan = self.services, Caller.of(config, self.identity), self.services.deployed
        if self.checkpointer and not (caller.thread or caller.origin):
            raise InputError(
                'flow.graph needs a thread: pass {"configurable": {"thread_id": ...}} as its config'
            )
        if state.get("active"):
            with suppress(NotFoundError):  # its first node says so
                plan = await services.plan_for(await services.database.read(caller.own_run, run_id_in(state)))
        if not (caller.origin or options.get("durability")) and self.checkpointer:
            options["durability"] = "sync"  # or a crash could lose the turn that asked for a write
        settings = {name: getattr(self, name) for name in _SETTINGS}
        graph = self if plan is services.deployed else services.graph(plan).copy(settings)
        return graph, Invocation(
            services, plan, caller, isinstance(input, Command) and input.resume is not None
        )
