"""What all runs of one `Flow` share: the database, models, graphs and the flow texts in use."""

import asyncio
import os
import weakref
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from handrail.checkpointers.saver import SqlSaver
from handrail.compiler.build import build
from handrail.compiler.passes import Compiled, compile_stored
from handrail.core.environment import require
from handrail.core.errors import ClosedError, ConfigError, FlowError, InputError, cannot_go_on
from handrail.core.identity import Identity
from handrail.core.loops import detach
from handrail.core.text import suggest
from handrail.models.settings import DEFAULT_MODEL, ModelPlan, address_of
from handrail.nodes.context import ActiveRun
from handrail.nodes.plan import Agent, Plan
from handrail.nodes.window import Block
from handrail.runtime.conversation import Conversations, in_messages
from handrail.storage import runs
from handrail.storage.database import Database
from handrail.storage.runs import RunRecord
from handrail.storage.sqlite import SqliteDatabase
from handrail.tools.context import Shared
from handrail.tools.registry import Bindings
from handrail.tools.tool import Tool

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from handrail.models.model import Model
    from handrail.storage.postgres import PostgresDatabase


class Services:
    def __init__(
        self,
        compiled: Compiled,
        database: Database,
        tools: Sequence[Any],
        models: Mapping[str, "BaseChatModel"],
    ) -> None:
        for name, model in models.items():
            from langchain_core.language_models import BaseChatModel

            if not isinstance(model, BaseChatModel):
                raise InputError(f"models['{name}'] must be a BaseChatModel, not {type(model).__name__}")
        self.database, self.deployed, self.text = database, compiled.plan, compiled.text
        self.shared = Shared(database, self.deployed.declarer, self.deployed.once_rules)
        self.saver = SqlSaver(database)
        self._conversations = Conversations(database, self.saver)
        self._tools, self._given, self._compiled = tools, dict(models), compiled
        self.given_models = sorted(
            {model.name for model in _models_of(self.deployed) if self._given_for(model) is not None}
        )
        self.closings = 0
        self._at_work: dict[asyncio.Timeout, tuple[asyncio.AbstractEventLoop, int]] = {}
        self._plans = {compiled.text.digest: compiled.plan}
        self._models: dict[tuple[Any, ...], Model] = {}
        self._graphs: dict[tuple[Plan, bool], Any] = {}
        self._ready: set[tuple[Plan, str]] = set()
        self.owners: dict[str, asyncio.Task[Any]] = {}
        """By run key, the tasks of this process that are advancing runs."""
        self._refuse_misnamed_models()
        # A flow that is dropped without `close` must not leave its MCP servers running.
        self._finalizer = weakref.finalize(self, _abandon, self._plans, self._models)
        self._finalizer.atexit = False

    def _refuse_misnamed_models(self) -> None:
        """A slip in a name would send to an endpoint what was meant for the caller's own model."""
        used = _models_of(self.deployed)
        lacking = list(dict.fromkeys(model.name for model in used if self._given_for(model) is None))
        taken = [self._given_for(model) for model in used]
        for name, chat in self._given.items():
            if lacking and not any(chat is other for other in taken):
                raise InputError(
                    f"no agent uses a model named '{name}'; {suggest(name, lacking, 'they use')}"
                )

    def graph(self, plan: Plan, is_inner: bool = False) -> Any:
        if (plan, is_inner) not in self._graphs:
            self._graphs[plan, is_inner] = build(plan, is_inner).compile(self.saver, name=plan.name)
        return self._graphs[plan, is_inner]

    async def bind(self, plan: Plan, identity: Identity) -> Bindings:
        return await plan.registry.bind(identity)

    async def tool(self, plan: Plan, name: str, run: RunRecord) -> Tool:
        return await plan.registry.find(name, run.identity.tenant, run.bindings.get(plan.file))

    def took_route(self, plan: Plan, source: str, index: int) -> None:
        """For tests, which report the routes that were never taken."""

    async def earlier_runs(self, run: ActiveRun, agent: str, room: int) -> list[Block]:
        if run.record.direct:
            return in_messages(run.messages, room)
        return await self._conversations.before(run.record, agent, room)

    def model(self, plan: ModelPlan) -> "Model":
        # Agents that name the same undeclared model share its connections.
        key = (plan.name, plan.id, plan.base_url, plan.api_key, plan.timeout, plan.retries, str(plan.params))
        if key not in self._models:
            from handrail.models.model import Model

            if (given := self._given_for(plan)) is not None:
                self._models[key] = Model(given, plan.timeout * (plan.retries + 1))
            else:
                from handrail.models.endpoint import Endpoint

                self._models[key] = Model(Endpoint(plan))
        return self._models[key]

    def _given_for(self, plan: ModelPlan) -> "BaseChatModel | None":
        if plan.name == DEFAULT_MODEL and not plan.id and len(self._given) == 1:
            return next(iter(self._given.values()))
        return self._given.get(plan.name)

    def preload(self) -> None:
        """For a server: import now what its first run would, which would hold up the event loop."""
        import_module("jsonschema")
        import_module("handrail.models.endpoint")
        import_module("handrail.models.model")
        if any(plan.servers for plan in self.deployed.family()):
            import_module("handrail.tools.mcp_client")

    def check_environment(self, plan: Plan, tenant: str) -> None:
        """Name what is missing now, not halfway through a run."""
        servers = [server for member in plan.family() for server in member.servers]
        key = plan, tenant if any(server.tenant_headers for server in servers) else ""
        if key in self._ready:
            return
        models = [model for model in _models_of(plan) if self._given_for(model) is None]
        settings = [text for model in models for text in (model.id, model.base_url, model.api_key) if text]
        require(settings + [text for server in servers for text in server.settings(tenant)])
        for model in models:
            address_of(model)
            self.model(model)  # imported now, so that it does not count toward the run's deadline
        self._ready.add(key)

    def require_own_models(self, plan: Plan, run: RunRecord) -> None:
        """What a run has said to a model that was passed in must not go to an endpoint instead."""
        for model in _models_of(plan) if run.given_models else ():
            if model.name in run.given_models and self._given_for(model) is None:
                raise ConfigError(
                    f"run {run.id} began on the model '{model.name}' that was passed to handrail.compile(models=), "
                    "so only a flow that is given that model can carry it on. Nothing was changed"
                )

    @asynccontextmanager
    async def running(self, run: ActiveRun, closings: int | None = None) -> AsyncIterator[None]:
        """Around all work on a run. Raises ClosedError if `close` stops it, or has since `closings` was read."""
        stopper = asyncio.timeout(None if closings in (None, self.closings) else 0)
        try:
            async with stopper:
                self._at_work[stopper] = asyncio.get_running_loop(), os.getpid()
                try:
                    yield
                finally:
                    await run.let_writes_finish()
        except TimeoutError:
            if not stopper.expired():
                raise
            raise ClosedError(f"run {run.record.id} was stopped, because its flow was closed") from None
        finally:
            del self._at_work[stopper]

    def known_plan(self, run: RunRecord) -> Plan | None:
        return self._plans.get(run.flow_digest)

    async def plan_for(self, run: RunRecord) -> Plan:
        """The flow as it was when the run started."""
        if run.flow_digest not in self._plans:
            text = await self.database.read(runs.flow_text, run.flow_digest)
            is_ours = run.flow_name == self.deployed.name or text.path == self.text.path
            if not is_ours:
                raise InputError(
                    f"run {run.id} belongs to the flow '{run.flow_name}', not '{self.deployed.name}'"
                )
            try:
                self._plans[run.flow_digest] = compile_stored(text, self._compiled, self._tools).plan
            except FlowError as error:
                raise cannot_go_on(run.id, error) from error
        return self._plans[run.flow_digest]

    def shared_database(self, what: str) -> "PostgresDatabase":
        if isinstance(self.database, SqliteDatabase):
            raise ConfigError(
                f"{what} needs a postgresql:// database; on one machine, `invoke` needs no worker"
            )
        return cast("PostgresDatabase", self.database)

    async def let_go(self, keys: Iterable[str]) -> None:
        """Wait for runs of this loop that were interrupted, and may still be recording a write."""
        for _ in range(2):  # an abandoned stream is closed by a task that the loop has yet to start
            await asyncio.sleep(0)
        owners, loop = filter(None, map(self.owners.get, keys)), asyncio.get_running_loop()
        if ending := [task for task in owners if task.cancelling() and task.get_loop() is loop]:
            await asyncio.wait(ending)

    async def close(self, blocked: asyncio.AbstractEventLoop | None = None) -> None:
        """Runs on the `blocked` loop, whose thread is waiting for this, stop as soon as it goes on."""

        def stop(stopper: asyncio.Timeout) -> None:
            if stopper in self._at_work and not stopper.expired():
                stopper.reschedule(0)

        self.closings += 1
        await self.let_go(list(self.owners))
        stopping = []
        for stopper, (loop, process) in self._at_work.copy().items():
            if process != os.getpid():  # it is from before a fork, and stays with the parent
                continue
            with suppress(RuntimeError):  # its loop has closed
                loop.call_soon_threadsafe(stop, stopper)
                stopping += [stopper] if loop is not blocked and loop.is_running() else []
        while any(stopper in self._at_work for stopper in stopping):
            await asyncio.sleep(0.01)  # they may be on other loops
        await self.shared.wait_for_late_writes()
        await _disconnect(self._plans, self._models)
        self.database.close()


async def _disconnect(plans: dict[str, Plan], models: dict[tuple[Any, ...], "Model"]) -> None:
    await asyncio.gather(*(p.disconnect() for p in plans.values()), *(m.close() for m in models.values()))


def _abandon(plans: dict[str, Plan], models: dict[tuple[Any, ...], "Model"]) -> None:
    detach(_disconnect(plans, models))


def _models_of(plan: Plan) -> list[ModelPlan]:
    agents = (node for member in plan.family() for node in member.workers() if isinstance(node, Agent))
    return [model for agent in agents for model in agent.model.chain()]
