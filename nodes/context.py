"""What nodes work with besides graph state. It comes from the caller and from SQL, so it can be trusted."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from handrail.checkpointers.saver import Session
from handrail.core.data import pack
from handrail.core.events import Event, EventKind
from handrail.core.identity import Identity
from handrail.core.narrowing import HIDDEN
from handrail.core.runs import Status
from handrail.core.signals import Failure
from handrail.models.settings import ModelPlan
from handrail.nodes.journal import Journal, Visit
from handrail.nodes.plan import Plan
from handrail.nodes.window import Block
from handrail.storage import audit, leases, requests
from handrail.storage.database import Database
from handrail.storage.leases import Lease
from handrail.storage.precedents import Rerun
from handrail.storage.requests import RequestRecord
from handrail.storage.runs import RunRecord
from handrail.tools.cache import ReadCache
from handrail.tools.registry import Bindings
from handrail.tools.tool import Tool, Unavailable

if TYPE_CHECKING:
    from handrail.models.model import Model
    from handrail.nodes.toolbox import Toolbox

log = logging.getLogger("handrail")
FRAME_KEY = "__handrail_frame"
# Not on ActiveRun, because under `flow.graph` each parallel node has an ActiveRun of its own.
_locks: WeakValueDictionary[tuple[object, str, str], asyncio.Lock] = WeakValueDictionary()


class Services(Protocol):
    """What outlives a run. The runtime provides it."""

    database: Database
    cache: ReadCache
    deployed: Plan
    """The flow as it is now, which may be newer than the text that a run started with."""

    def model(self, plan: ModelPlan) -> "Model": ...
    async def bind(self, plan: Plan, identity: Identity) -> Bindings: ...
    async def tool(self, plan: Plan, name: str, run: RunRecord) -> Tool: ...
    def await_at_close(self, late_write: "Future[Any] | asyncio.Task[Any]") -> None: ...

    def took_route(self, plan: Plan, source: str, index: int) -> None: ...
    def graph(self, plan: Plan) -> Any: ...
    async def earlier_runs(self, run: RunRecord, agent: str, room: int) -> list[Block]: ...


@dataclass(eq=False)
class ActiveRun:
    """One stretch of a run: from its start or resumption to its end or next wait."""

    services: Services
    plan: Plan
    lease: Lease
    listener: Callable[[Event], None] | None = None
    wants_tokens: bool = False
    is_lost: bool = False
    """It has turned out to be cancelled or taken over."""
    takes_unnamed_answers: bool = False
    """For LangChain's clients, whose resume values name no request."""
    unanswered: frozenset[str] = frozenset()
    """For an outside caller, who need not wait as an agent does: the tools with an approval still open."""
    writing: dict["asyncio.Future[Any]", float] = field(default_factory=dict)
    """Writes under way, with the loop times of their timeouts. A stretch that is cut short waits for them."""
    thinking: set[asyncio.Timeout] = field(default_factory=set)
    """The time limits of model calls under way."""

    @property
    def record(self) -> RunRecord:
        return self.lease.run

    def emit(
        self, kind: EventKind, node: str | None = None, visible: dict[str, Any] | None = None, /, **data: Any
    ) -> None:
        if not (self.listener or self.record.followed):
            return
        self.lease.last_event_id += 1
        event = Event(
            kind, self.record.id, node, deepcopy(data), None, self.lease.last_event_id, visible or {}
        )
        if self.record.followed:
            self.lease.keep(event)
        if self.listener:
            try:
                self.listener(event)
            except (Exception, SystemExit):  # whoever watches a run must not be able to break it
                self.listener = None
                log.exception("an event listener failed, and gets no more of this run's events")

    def stop_thinking(self) -> None:
        for limit in self.thinking:
            if not limit.expired():
                limit.reschedule(0)

    async def let_writes_finish(self) -> None:
        if self.writing:
            log.warning("run %s is stopping, and first waits for a write that is under way", self.record.id)
            await asyncio.wait(
                self.writing, timeout=max(self.writing.values()) - asyncio.get_running_loop().time()
            )
            self.writing.clear()

    def lock(self, name: str) -> asyncio.Lock:
        return _locks.setdefault((asyncio.get_running_loop(), self.record.key, name), asyncio.Lock())

    async def ask(self, new: RequestRecord) -> RequestRecord:
        """Open a request, or get the one that this place in the run opened before."""
        record = await self.lease.write(requests.open_once, new)
        self.announce(new.id, record)
        return record

    def announce(self, new_id: str, stored: RequestRecord | None) -> None:
        if stored and stored.id == new_id:
            self.emit("request", stored.request.node, stored.request.visible, **stored.request.as_data())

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
        raise Failure("tool_error", str(error), retryable=True) from error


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
    session: Session = field(default_factory=Session)
    awaited: set[str] = field(default_factory=set)
    """The open requests on which its graph was interrupted."""
    toolboxes: dict[str, "Toolbox"] = field(default_factory=dict)

    step: int = 0
    """The step that its graph is at."""

    def audit(
        self, kind: audit.Kind, actor: str, subject: str, outcome: str | None = None, **more: Any
    ) -> None:
        self.run.lease.audit(kind, actor, subject, outcome, step=self.step, **more)

    def emit(
        self, kind: EventKind, visit: Visit, visible: dict[str, Any] | None = None, /, **data: Any
    ) -> None:
        if self.is_hidden:
            visible = (visible or {}) | dict.fromkeys(
                data.keys() & {"data", "result", "item", "text"}, HIDDEN
            )
        self.run.emit(kind, visit.node, visible, visit=self.path + visit.id, **data)

    def become(self, status: Status) -> None:
        self.run.lease.become(status, self.step)

    @property
    def renewals(self) -> int:
        """Grows whenever someone outside this graph asks for its failure to be tried again."""
        if self.caller is None:
            return self.run.record.resumptions
        frame, visit = self.caller
        return frame.renewals + visit.retries
