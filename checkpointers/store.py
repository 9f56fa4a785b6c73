"""Durable memory behind LangGraph's `BaseStore`. A namespace is (tenant, user)."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp

from handrail.core.data import plain, to_json
from handrail.core.durations import LONGEST
from handrail.core.errors import InputError
from handrail.core.identity import checked_id
from handrail.storage import memory
from handrail.storage.database import Database, Transaction
from handrail.storage.memory import Memory


class MemoryItem(SearchItem):
    __slots__ = ("expires_at", "source")

    def __init__(self, entry: Memory) -> None:
        at = datetime.fromtimestamp(entry.updated_at, UTC)
        super().__init__((entry.tenant, entry.user), entry.key, entry.value, at, at)
        self.source = entry.source
        self.expires_at = datetime.fromtimestamp(entry.expires_at, UTC) if entry.expires_at else None


class MemoryStore(BaseStore):
    """Every operation names its tenant, so none can list another's entries."""

    supports_ttl = True

    def __init__(self, database: Database) -> None:
        self._database = database

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._database.write_now(_apply_all, list(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._database.write(_apply_all, list(ops))


def _apply_all(tx: Transaction, ops: list[Op]) -> list[Result]:
    return [_apply(tx, op) for op in ops]


def _apply(tx: Transaction, op: Op) -> Any:
    match op:
        case GetOp():
            return next(
                map(MemoryItem, memory.find(tx, *_owner(op.namespace), checked_id("key", op.key))), None
            )
        case PutOp(value=None):
            memory.delete(tx, *_owner(op.namespace), checked_id("key", op.key))
        case PutOp():
            if op.ttl is not None and not 0 < op.ttl * 60 <= LONGEST:
                raise InputError("ttl is in minutes, above zero and up to ten years; None never expires")
            now = time.time()
            expires_at = now + op.ttl * 60 if op.ttl else None
            memory.put(
                tx,
                Memory(
                    *_owner(op.namespace),
                    checked_id("key", op.key),
                    plain(op.value),
                    {"by": "api"},
                    now,
                    expires_at,
                ),
            )
        case SearchOp():
            return [MemoryItem(entry) for entry in _under(tx, op.namespace_prefix) if _matches(entry, op)][
                op.offset :
            ][: op.limit]
        case ListNamespacesOp():
            paths = {condition.match_type: tuple(condition.path) for condition in op.match_conditions or ()}
            owners = {(entry.tenant, entry.user) for entry in _under(tx, paths.get("prefix", ()))}
            suffix = paths.get("suffix", ())
            found = {owner[: op.max_depth] for owner in owners if owner[len(owner) - len(suffix) :] == suffix}
            return sorted(found)[op.offset :][: op.limit]
    return None


def _owner(namespace: tuple[str, ...]) -> tuple[str, str]:
    if len(namespace) != 2:
        raise InputError("a memory's namespace is (tenant, user)")
    return checked_id("tenant", namespace[0]), checked_id("user", namespace[1])


def _under(tx: Transaction, prefix: tuple[str, ...]) -> list[Memory]:
    if len(prefix) == 1:
        return memory.find(tx, checked_id("tenant", prefix[0]))
    return memory.find(tx, *_owner(prefix))


def _matches(entry: Memory, op: SearchOp) -> bool:
    """A filter is by equality, and a query is by substring."""
    is_sought = (op.query or "").casefold() in f"{entry.key} {to_json(entry.value)}".casefold()
    return is_sought and all(entry.value.get(name) == value for name, value in (op.filter or {}).items())
