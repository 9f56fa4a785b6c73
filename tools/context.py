"""All that the gate needs from its caller: which run a call is in, and where in that run."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from handrail.core.events import Event, EventKind
from handrail.core.narrowing import HIDDEN
from handrail.core.reasons import Reason
from handrail.storage import ledger, requests
from handrail.storage.business_keys import Rule
from handrail.storage.database import Database
from handrail.storage.leases import Lease
from handrail.storage.precedents import Rerun
from handrail.storage.requests import RequestRecord
from handrail.storage.runs import RunRecord
from handrail.tools.cache import ReadCache

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

log = logging.getLogger("handrail")
LATE_WRITE_SECONDS = 3
"""How long past its timeout a write is still waited for, when its flow is closed."""
# Not on RunContext, because two callers in one process may each have their own for the same run.
_locks: WeakValueDictionary[tuple[object, str, str], asyncio.Lock] = WeakValueDictionary()


@dataclass(eq=False)
class Shared:
    """What the runs of one flow have in common."""

    database: Database
    declarer: str = ""
    once_rules: Collection[tuple[str, Rule]] = frozenset()
    cache: ReadCache = field(default_factory=ReadCache)
    _has_declared: bool = False
    _late: dict["Future[Any] | asyncio.Task[Any]", float] = field(default_factory=dict)

    async def declare_keys(self, again: bool = False) -> None:
        """So that the flow's `once_per` rules hold for other flows too, and one that is removed no longer does."""
        if again or not self._has_declared:
            await self.database.write(ledger.declare_keys, self.declarer, set(self.once_rules))
            self._has_declared = True

    def note_late(self, write: "Future[Any] | asyncio.Task[Any]") -> None:
        self._late[write] = time.monotonic() + LATE_WRITE_SECONDS
        write.add_done_callback(lambda _: self._late.pop(write))

    async def wait_for_late_writes(self) -> None:
        while any(not write.done() and time.monotonic() < end for write, end in self._late.copy().items()):
            await asyncio.sleep(0.02)  # they may be on other loops


@dataclass(frozen=True)
class Place:
    """Where in its run a call is made. The same call in the same place is the same call, after a crash too."""

    node: str
    visit: str
    """The path of the node's turn at work."""
    position: str
    """Among that turn's calls."""
    flow: str = ""
    """The file that declares the tool."""
    earlier: Sequence[str] = ()
    """The other visits whose calls its rules may read, latest first."""
    item: str = ""
    """The path of the nearest `for_each` item around it."""
    step: int | None = None
    reruns: Sequence[Rerun] = ()
    """The groups of calls around it that are being made again."""
    is_hidden: bool = False
    """It is inside a composite tool with `fields`, so the run's user sees none of its data."""
    is_edited: bool = False
    """The graph state that led here has been changed from outside."""
    config: "RunnableConfig | None" = None
    call_id: str | None = None
    """The model's own. Both are for LangChain's callbacks."""
    doubt: Reason | None = None
    """Why the caller wants a person to see any new write."""


@dataclass(eq=False)
class RunContext:
    """One stretch of a run: from its start or resumption to its end or next wait."""

    shared: Shared
    lease: Lease
    listener: Callable[[Event], None] | None = None
    unanswered: frozenset[str] = frozenset()
    """For an outside caller, who need not wait as an agent does: the tools with an approval still open."""
    writing: dict["asyncio.Future[Any]", float] = field(default_factory=dict)
    """Writes under way, with the loop times of their timeouts. A stretch that is cut short waits for them."""

    @property
    def record(self) -> RunRecord:
        return self.lease.run

    @property
    def database(self) -> Database:
        return self.shared.database

    def emit(
        self,
        kind: EventKind,
        node: str | None = None,
        visible: dict[str, Any] | None = None,
        is_hidden: bool = False,
        /,
        **data: Any,
    ) -> None:
        if not (self.listener or self.record.followed):
            return
        self.lease.last_event_id += 1
        hidden = dict.fromkeys(data.keys() & {"data", "result", "item", "text"}, HIDDEN) if is_hidden else {}
        event = Event(
            kind,
            self.record.id,
            node,
            deepcopy(data),
            None,
            self.lease.last_event_id,
            (visible or {}) | hidden,
        )
        if self.record.followed:
            self.lease.keep(event)
        if self.listener:
            try:
                self.listener(event)
            except (Exception, SystemExit):  # whoever watches a run must not be able to break it
                self.listener = None
                log.exception("an event listener failed, and gets no more of this run's events")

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
