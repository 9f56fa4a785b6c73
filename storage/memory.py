"""Durable memory: what is remembered about one user of one tenant, with its source and expiry."""

import logging
import time
from typing import Any, NamedTuple

from handrail.core.data import decoding, pack, unpack
from handrail.core.errors import StorageError
from handrail.storage.database import Transaction

log = logging.getLogger("handrail")


class Memory(NamedTuple):
    tenant: str
    user: str
    key: str
    value: dict[str, Any]
    source: dict[str, Any]
    updated_at: float
    expires_at: float | None


def put(tx: Transaction, memory: Memory) -> None:
    tx.execute(
        """INSERT INTO memory VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, user_id, key) DO UPDATE
        SET value = excluded.value, source = excluded.source, updated_at = excluded.updated_at,
            expires_at = excluded.expires_at""",
        [*memory[:3], pack(memory.value), pack(memory.source), memory.updated_at, memory.expires_at],
    )


def find(tx: Transaction, tenant: str, user: str | None = None, key: str | None = None) -> list[Memory]:
    """Newest first, without what has expired."""
    given = {
        column: value
        for column, value in [("tenant", tenant), ("user_id", user), ("key", key)]
        if value is not None
    }
    where = " AND ".join(f"{column} = ?" for column in given)
    query = f"SELECT * FROM memory WHERE {where} AND (expires_at IS NULL OR expires_at > ?) ORDER BY updated_at DESC"
    rows = tx.execute(query, [*given.values(), time.time()]).fetchall()
    found = []
    for row in rows:
        try:
            with decoding(f"the memory '{row[2]}'"):
                found.append(Memory._make([*row[:3], unpack(row[3]), unpack(row[4]), *row[5:]]))
        except StorageError as error:
            if key is not None:
                raise
            log.warning("%s", error)
    return found


def delete(tx: Transaction, tenant: str, user: str, key: str) -> bool:
    return bool(
        tx.execute(
            "DELETE FROM memory WHERE tenant = ? AND user_id = ? AND key = ?", [tenant, user, key]
        ).rowcount
    )
