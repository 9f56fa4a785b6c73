"""LangGraph's checkpointer interface over our tables."""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)

from handrail.checkpointers import deltas
from handrail.core.data import decoding
from handrail.core.errors import LeaseLostError
from handrail.core.loops import iterate_sync, run_sync
from handrail.storage import checkpoints
from handrail.storage.database import Database, Transaction
from handrail.storage.deferred import Deferred, Owed
from handrail.storage.encoding import as_plain, decode, serializer
from handrail.storage.leases import Lease

SESSION_KEY = "__handrail_session"


@dataclass(eq=False)
class Session:
    """One thread, while a graph runs on it. Whoever invokes the graph may pass a weak proxy of their own."""

    database: Database
    deferred: Deferred | None = None
    """With it, nothing is committed here. It goes with the run's next write, before any call that it asked for."""
    lease: Lease | None = None
    is_empty: bool = False
    """The thread is known to have no checkpoint yet."""
    is_plain: bool = False
    """Its state is plain data, for which JSON is quicker and holds any text."""
    # The saver keeps the rest.
    place: tuple[str, str] | None = None
    base: deltas.Base = deltas.NOTHING
    has_writes: bool = False
    unsent: list[Owed] = field(default_factory=list)

    @property
    def is_used(self) -> bool:
        return self.place is not None

    @property
    def values(self) -> dict[str, Any]:
        return self.base.tables["channel_values"]


class SqlSaver(BaseCheckpointSaver[int]):
    def __init__(self, database: Database) -> None:
        super().__init__(serde=serializer())
        self._database = database
        self._sessions: LRUCache[tuple[str, str], Session] = LRUCache(256)
        self._sessions_lock = threading.Lock()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        session = self._session(config)
        if session.is_empty:
            return None
        if session.lease:
            await session.lease.save()
        found = await self._load(*_place(config), config["configurable"].get("checkpoint_id"))
        if found:
            session.base, session.has_writes = deltas.Base.of(found.checkpoint), bool(found.pending_writes)
        return found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        wanted = config["configurable"] if config else {}
        addresses = await self._database.read(
            checkpoints.search,
            str(wanted["thread_id"]) if "thread_id" in wanted else None,
            wanted.get("checkpoint_ns"),
            wanted.get("checkpoint_id"),
            before["configurable"]["checkpoint_id"] if before else None,
        )
        listed = 0
        for address in addresses:
            if listed == limit:
                return
            found = await self._load(*address)
            if found and all(found.metadata.get(key) == value for key, value in (filter or {}).items()):
                listed += 1
                yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        session, place = self._session(config), _place(config)
        if (
            session.is_empty and metadata.get("source") == "input"
        ):  # the next follows at once, and holds it all
            return _address(*place, checkpoint["id"])
        parent_id = None if session.is_empty else config["configurable"].get("checkpoint_id")
        base = session.base if session.base.id == parent_id != checkpoint["id"] else deltas.NOTHING
        body = self._encode(
            session.is_plain, [deltas.describe(base, checkpoint), get_checkpoint_metadata(config, metadata)]
        )
        row = checkpoints.Row(*place, checkpoint["id"], parent_id, int(base is not deltas.NOTHING), *body)
        # The checkpoint now holds what its parent's writes held, unless a DeltaChannel lives in them.
        absorbed = metadata.get("source") == "loop" and "counters_since_delta_snapshot" not in metadata
        if absorbed and session.deferred is not None:
            for owed in session.unsent:
                session.has_writes |= not session.deferred.withdraw(owed)
        drop_writes, next_base = session.has_writes and absorbed, deltas.Base.of(checkpoint)
        session.is_empty, session.has_writes, session.unsent = False, False, []
        if session.lease:
            session.lease.note_progress()
        await self._write(session, checkpoints.insert, row, drop_writes)
        session.base = next_base
        return _address(*place, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        session = self._session(config)
        task = (*_place(config), config["configurable"]["checkpoint_id"], task_id)
        if owed := await self._write(session, self._insert_writes, task, task_path, writes, session.is_plain):
            session.unsent.append(owed)
        else:
            session.has_writes = True

    def _insert_writes(
        self,
        tx: Transaction,
        task: tuple[str, ...],
        path: str,
        writes: Sequence[tuple[str, Any]],
        is_plain: bool,
    ) -> None:
        """They are encoded only now, since most are in a checkpoint before their turn comes."""
        rows = [
            (*task, WRITES_IDX_MAP.get(channel, position), path, channel, *self._encode(is_plain, value))
            for position, (channel, value) in enumerate(writes)
        ]
        checkpoints.insert_writes(tx, rows)

    async def values(self, thread_id: str) -> dict[str, Any]:
        """The thread's latest state, without becoming the base of its next checkpoint."""
        found = await self._load(thread_id, "", None)
        return found.checkpoint["channel_values"] if found else {}

    async def adelete_thread(self, thread_id: str) -> None:
        with self._sessions_lock:
            self._sessions.clear()
        await self._database.write(checkpoints.delete_thread, str(thread_id))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return run_sync(self.aget_tuple(config))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return iterate_sync(cast(Any, self.alist(config, **options)))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return run_sync(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        run_sync(self.aput_writes(config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        run_sync(self.adelete_thread(thread_id))

    def _session(self, config: RunnableConfig) -> Session:
        given, place = config["configurable"].get(SESSION_KEY), _place(config)
        try:
            # A graph that a tool runs inherits the config, but has a place of its own.
            if given is not None and given.database is self._database and given.place in (None, place):
                given.place = place
                return cast(Session, given)
        except ReferenceError:
            raise LeaseLostError("the run that this checkpoint belongs to has stopped") from None
        with self._sessions_lock:
            return self._sessions.setdefault(place, Session(self._database))

    async def _write(self, session: Session, work: Callable[..., None], *args: Any) -> Owed | None:
        if session.deferred is not None:
            return session.deferred.add(work, *args)
        await self._database.write(work, *args)
        return None

    async def _load(
        self, thread_id: str, namespace: str, checkpoint_id: str | None
    ) -> CheckpointTuple | None:
        stored = await self._database.read(checkpoints.load, thread_id, namespace, checkpoint_id)
        if stored is None:
            return None
        row = stored.chain[-1]
        with decoding(f"a checkpoint of the thread {thread_id}"):
            bodies = [decode(link.encoding, link.body) for link in stored.chain]
            return CheckpointTuple(
                _address(thread_id, namespace, row.id),
                cast(Checkpoint, deltas.rebuild(row.id, [change for change, _ in bodies])),
                bodies[-1][1],
                _address(thread_id, namespace, row.parent_id) if row.parent_id else None,
                [(task_id, channel, decode(*body)) for task_id, channel, *body in stored.writes],
            )

    def _encode(self, is_plain: bool, value: Any) -> tuple[str, bytes]:
        first, second = (as_plain, self.serde.dumps_typed) if is_plain else (self.serde.dumps_typed, as_plain)
        try:
            return first(value)
        except (TypeError, UnicodeError):
            return second(value)


# LangGraph inspects this at the start of every run.
SqlSaver.aput_writes.__signature__ = inspect.signature(SqlSaver.aput_writes)  # type: ignore[attr-defined]


def _place(config: RunnableConfig) -> tuple[str, str]:
    configurable = config["configurable"]
    return str(configurable["thread_id"]), configurable.get("checkpoint_ns", "")


def _address(thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    }
