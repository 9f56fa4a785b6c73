"""What nodes work with besides graph state. It comes from the caller and from SQL, so it can be trusted."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from weakref import proxy

from langchain_core.runnables import RunnableConfig

from handrail.checkpointers.saver import SESSION_KEY, Session
from handrail.core.data import pack
from handrail.core.events import EventKind
from handrail.core.identity import Identity
from handrail.core.reasons import Reason
from handrail.core.runs import Status
from handrail.core.signals import Failure
from handrail.core.slots import VisitId
from handrail.models.settings import ModelPlan
from handrail.nodes.journal import Journal
from handrail.nodes.plan import Plan, Route
from handrail.nodes.state import State
from handrail.nodes.visit import Visit
from handrail.nodes.window import Block
from handrail.storage import audit, leases, requests
from handrail.storage.database import Database
from handrail.storage.precedents import Rerun
from handrail.storage.runs import RunRecord
from handrail.tools.context import RunContext
from handrail.tools.registry import Bindings
from handrail.tools.tool import Tool, Unavailable

if TYPE_CHECKING:
    from handrail.models.model import Model

DRIVER_KEY = "__handrail_driver"
# The flow's own limits end every run. LangGraph's would only cut one short without naming a cause.
RECURSION_LIMIT = 1_000_000


class Services(Protocol):
    """What outlives a run. The runtime provides it."""

    database: Database
    deployed: Plan
    """The flow as it is now, which may be newer than the text that a run started with."""

    def model(self, plan: ModelPlan) -> "Model": ...
    async def bind(self, plan: Plan, identity: Identity) -> Bindings: ...
    async def tool(self, plan: Plan, name: str, run: RunRecord) -> Tool: ...
    def took_route(self, plan: Plan, source: str, index: int) -> None: ...
    def graph(self, plan: Plan, is_inner: bool = False) -> Any: ...
    async def earlier_runs(self, run: "ActiveRun", agent: str, room: int) -> list[Block]: ...


class Driver(Protocol):
    """Whoever has invoked a graph. It gives the nodes their frame."""

    @property
    def frame(self) -> "Frame | None": ...
    @property
    def session(self) -> Session: ...

    def enter(self, state: State, config: RunnableConfig) -> AbstractAsyncContextManager["Frame"]: ...
    async def finish(self) -> dict[str, Any]: ...


def driven(config: RunnableConfig, driver: Driver) -> RunnableConfig:
    # Weak, since LangGraph's loop refers to itself and would keep the whole run until a full collection.
    own = {DRIVER_KEY: proxy(driver), SESSION_KEY: proxy(driver.session)}
    return {**config, "configurable": config["configurable"] | own, "recursion_limit": RECURSION_LIMIT}


def driver_of(config: RunnableConfig) -> Driver:
    driver: Driver = config["configurable"][DRIVER_KEY]
    return driver


class Answerer(NamedTuple):
    """Who sends the answers to a graph's interrupts."""

    identity: Identity
    is_signed_in: bool
    """The app has said who they are. Otherwise the caller is trusted, and may say who decides."""
    is_nested: bool
    """The checkpoint that they name is an outer graph's, and so says nothing of what they saw."""
    has_sent: bool = False
    """This invocation is known to have brought an answer."""
    may_omit_ids: bool = True
    """The interrupt can only be about the requests that it shows now."""


@dataclass(eq=False, kw_only=True)
class ActiveRun(RunContext):
    services: Services
    plan: Plan
    is_new: bool = False
    wants_tokens: bool = False
    answerer: Answerer | None = None
    messages: Sequence[Any] = ()
    """Under `flow.graph`, the conversation in its state."""
    message_ids: dict[str, str | None] = field(default_factory=dict)
    """By visit, the id that its latest reply was streamed with."""
    entered: set[str] = field(default_factory=set)
    """The paths of the frames that it has run."""
    thinking: set[asyncio.Timeout] = field(default_factory=set)
    """The time limits of model calls under way."""

    def stop_thinking(self) -> None:
        for limit in self.thinking:
            if not limit.expired():
                limit.reschedule(0)

    async def awaits_outcome(self, request_ids: list[str]) -> bool:
        records = await self.services.database.read(requests.by_id, self.record.key, request_ids)
        return any(record.request.kind == "outcome_unknown" for record in records)

    async def bind(self, plan: Plan) -> None:
        """Settle wildcards and versions when the run first enters a flow. They stay so from then on."""
        record, registry = self.record, plan.registry
        if plan.file in record.bindings or not (registry.wildcards or registry.defaults):
            return
        async with self.lock("bindings"):
            if plan.file not in record.bindings:
                with _as_failure():
                    bound = record.bindings | {plan.file: await self.services.bind(plan, record.identity)}
                await self.lease.write(leases.save_bindings, record.key, pack(bound))
                record.bindings = bound

    async def tool(self, plan: Plan, name: str) -> Tool:
        with _as_failure():
            return await self.services.tool(plan, name, self.record)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise Failure("tool_error", Reason.other(error), retryable=True) from error


class Choice(NamedTuple):
    key: str
    route: Route
    targets: tuple[str, ...]


@dataclass(eq=False)
class Frame:
    """One graph at work in a run: the flow itself, a sub-flow, or one item of a `for_each`."""

    run: ActiveRun
    plan: Plan
    input: Any
    caller: "tuple[Frame, Visit] | None" = None
    path: str = ""
    item: Any = None
    items: list[Any] | None = None
    """The whole list that `item` is from."""
    item_path: str = ""
    """The path of the nearest `for_each` item around this frame."""
    visible: dict[str, Any] = field(default_factory=dict)
    """Its `input` and `item` without what tools' `fields` hide, if that differs."""
    is_hidden: bool = False
    """It is inside a composite tool with `fields`, so the run's user sees none of its data."""
    reruns: tuple[Rerun, ...] = ()
    """The composite tools around it that are being called again after failing."""
    journal: Journal = field(default_factory=Journal)
    called_from: str | None = None
    """For a composite tool that was called from outside any graph: the visit of that call."""
    was_edited: bool = False
    """The state of a graph around it was changed from outside."""
    seals: dict[VisitId, str] = field(default_factory=dict)
    choices: dict[VisitId, Choice] = field(default_factory=dict)
    announced: set[VisitId] = field(default_factory=set)
    more_state: dict[str, Any] = field(default_factory=dict)
    """What its driver wants written with the next node's update."""
    awaited: set[str] = field(default_factory=set)
    """The open requests on which its graph was interrupted."""
    toolboxes: dict[str, Any] = field(default_factory=dict)
    step: int = 0
    """The step that its graph is at."""

    def audit(
        self, kind: audit.Kind, actor: str, subject: str, outcome: str | None = None, **more: Any
    ) -> None:
        self.run.lease.audit(kind, actor, subject, outcome, step=self.step, **more)

    def emit(
        self, kind: EventKind, visit: Visit, visible: dict[str, Any] | None = None, /, **data: Any
    ) -> None:
        self.run.emit(kind, visit.node, visible, self.is_hidden, visit=self.path + visit.id, **data)

    def is_edited(self, visit: Visit) -> bool:
        return self.was_edited or visit.branch.is_edited

    def become(self, status: Status) -> None:
        self.run.lease.become(status, self.step)

    @property
    def renewals(self) -> int:
        """Grows whenever someone outside this graph asks for its failure to be tried again."""
        if self.caller is None:
            return self.run.record.resumptions
        frame, visit = self.caller
        return frame.renewals + visit.failures.retries
