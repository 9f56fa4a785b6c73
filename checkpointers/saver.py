"""LangGraph's checkpointer interface over our tables."""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast
from weakref import ref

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
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from handrail.checkpointers import deltas
from handrail.core.data import decoding
from handrail.core.errors import LeaseLostError
from handrail.core.loops import iterate_sync, run_sync
from handrail.storage import checkpoints
from handrail.storage.database import Database
from handrail.storage.encoding import PLAIN, as_plain, from_plain
from handrail.storage.leases import Lease

SESSION_KEY = "__handrail_session"
SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=None)
"""Reading a checkpoint must not import whatever it names."""


@dataclass
class Session:
    """What the saver knows about one thread while a graph runs on it. The runtime passes a `ref` to its own."""

    lease: Lease | None = None
    base: deltas.Base = deltas.NOTHING
    is_new: bool = False
    """The thread is known to be empty, so there is nothing to load."""
    single_task: bool = False
    """The step has one task, whose checkpoint follows at once, so its writes need no row of their own."""
    has_writes: bool = False
    shares_commit: bool = False
    """The checkpoint goes with the owner's next write. Safe only if no call is made before that write, or
    if it holds nothing that cannot be worked out again, as a run's first does not."""


class SqlSaver(BaseCheckpointSaver[int]):
    def __init__(self, database: Database) -> None:
        super().__init__(serde=SERIALIZER)
        self._database = database
        self._sessions: LRUCache[tuple[str, str], Session] = LRUCache(256)
        self._sessions_lock = threading.Lock()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        session = self._session(config)
        if session.is_new:
            return None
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
        if session.is_new and metadata.get("source") == "input":  # the next follows at once, and holds it all
            return _address(*place, checkpoint["id"])
        parent_id = None if session.is_new else config["configurable"].get("checkpoint_id")
        base = session.base if session.base.id == parent_id != checkpoint["id"] else deltas.NOTHING
        body = self._encode(
            session, [deltas.describe(base, checkpoint), get_checkpoint_metadata(config, metadata)]
        )
        row = checkpoints.Row(*place, checkpoint["id"], parent_id, int(base is not deltas.NOTHING), *body)
        # The checkpoint now holds what its parent's writes held, unless a DeltaChannel lives in them.
        absorbed = metadata.get("source") == "loop" and "counters_since_delta_snapshot" not in metadata
        drop_writes, next_base = session.has_writes and absorbed, deltas.Base.of(checkpoint)
        session.is_new = session.has_writes = False
        if session.lease:
            session.lease.note_progress()
        await self._write(session, checkpoints.insert, row, drop_writes)
        session.base = next_base
        return _address(*place, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        session = self._session(config)
        if session.single_task and not any(channel in WRITES_IDX_MAP for channel, _ in writes):
            return
        task = (*_place(config), config["configurable"]["checkpoint_id"], task_id)
        rows = [
            (*task, WRITES_IDX_MAP.get(channel, position), task_path, channel, *self._encode(session, value))
            for position, (channel, value) in enumerate(writes)
        ]
        session.has_writes = True
        await self._write(session, checkpoints.insert_writes, rows)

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
        given = config["configurable"].get(SESSION_KEY)
        if isinstance(given, ref):
            if (session := given()) is None:
                raise LeaseLostError("the run that this checkpoint belongs to has stopped")
            return cast(Session, session)
        with self._sessions_lock:
            return self._sessions.setdefault(_place(config), Session())

    async def _write(self, session: Session, work: Callable[..., None], *args: Any) -> None:
        if session.lease and session.shares_commit:
            session.lease.with_next_write(work, *args)
        else:
            await (session.lease or self._database).write(work, *args)

    async def _load(
        self, thread_id: str, namespace: str, checkpoint_id: str | None
    ) -> CheckpointTuple | None:
        stored = await self._database.read(checkpoints.load, thread_id, namespace, checkpoint_id)
        if stored is None:
            return None
        row = stored.chain[-1]
        with decoding(f"a checkpoint of the thread {thread_id}"):
            bodies = [self._decode(link.encoding, link.body) for link in stored.chain]
            return CheckpointTuple(
                _address(thread_id, namespace, row.id),
                cast(Checkpoint, deltas.rebuild(row.id, [change for change, _ in bodies])),
                bodies[-1][1],
                _address(thread_id, namespace, row.parent_id) if row.parent_id else None,
                [(task_id, channel, self._decode(*body)) for task_id, channel, *body in stored.writes],
            )

    def _encode(self, session: Session, value: Any) -> tuple[str, bytes]:
        """A run's state is plain, and JSON is then quicker and holds any text. Other values keep their types."""
        first, second = (
            (as_plain, self.serde.dumps_typed) if session.lease else (self.serde.dumps_typed, as_plain)
        )
        try:
            return first(value)
        except (TypeError, UnicodeError):
            return second(value)

    def _decode(self, encoding: str, body: bytes) -> Any:
        return from_plain(body) if encoding == PLAIN else self.serde.loads_typed((encoding, body))


# LangGraph inspects this at the start of every run.
SqlSaver.aput_writes.__signature__ = inspect.signature(SqlSaver.aput_writes)  # type: ignore[attr-defined]


def _place(config: RunnableConfig) -> tuple[str, str]:
    configurable = config["configurable"]
    return str(configurable["thread_id"]), configurable.get("checkpoint_ns", "")


def _address(thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    }
