"""The rows of checkpoints and of their pending writes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from handrail.storage.buffering import Insert, add_row
from handrail.storage.database import Transaction

_INSERT = Insert(
    "checkpoints",
    """(thread_id, namespace, id)
    DO UPDATE SET is_change = excluded.is_change, encoding = excluded.encoding, body = excluded.body""",
)


class Row(NamedTuple):
    thread_id: str
    namespace: str
    id: str
    parent_id: str | None
    is_change: int
    encoding: str
    body: bytes


class Stored(NamedTuple):
    chain: list[Row]
    """The checkpoint, last, after the ancestors that it is a change to."""
    writes: list[Any]


def insert(tx: Transaction, row: Row, drop_parent_writes: bool) -> None:
    add_row(tx, _INSERT, row[:3], row)
    if drop_parent_writes:
        tx.execute(
            "DELETE FROM checkpoint_writes WHERE thread_id = ? AND namespace = ? AND checkpoint_id = ?",
            [row.thread_id, row.namespace, row.parent_id],
        )


def insert_writes(tx: Transaction, rows: Sequence[Sequence[Any]]) -> None:
    for row in rows:
        # A task's output is written once. Its errors and interrupts, at negative positions, are replaced.
        tx.execute(
            """INSERT INTO checkpoint_writes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (thread_id, namespace, checkpoint_id, task_id, position)
            DO UPDATE SET encoding = excluded.encoding, body = excluded.body WHERE excluded.position < 0""",
            row,
        )


def exists(tx: Transaction, thread_id: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM checkpoints WHERE thread_id = ? LIMIT 1", [thread_id]).fetchall())


def of_run(run_key: str) -> tuple[str, list[str]]:
    """Its own thread, and those of its items and sub-flows, which go on with a slash."""
    return "thread_id >= ? AND thread_id < ?", [run_key, f"{run_key}0"]


def threads_of_run(tx: Transaction, run_key: str) -> list[str]:
    where, parameters = of_run(run_key)
    rows = tx.execute(f"SELECT DISTINCT thread_id FROM checkpoints WHERE {where}", parameters)
    return [thread_id for (thread_id,) in rows.fetchall()]


def search(
    tx: Transaction,
    thread_id: str | None,
    namespace: str | None,
    checkpoint_id: str | None,
    before: str | None,
) -> list[tuple[str, str, str]]:
    """The addresses of matching checkpoints, newest first."""
    tests = {"thread_id =": thread_id, "namespace =": namespace, "id =": checkpoint_id, "id <": before}
    given = {test: value for test, value in tests.items() if value is not None}
    where = " AND ".join(f"{test} ?" for test in given) or "1 = 1"
    query = f"SELECT thread_id, namespace, id FROM checkpoints WHERE {where} ORDER BY id DESC"
    return tx.execute(query, list(given.values())).fetchall()


def load(tx: Transaction, thread_id: str, namespace: str, checkpoint_id: str | None) -> Stored | None:
    place = [thread_id, namespace]
    if checkpoint_id is None:
        latest = "SELECT MAX(id) FROM checkpoints WHERE thread_id = ? AND namespace = ?"
        (checkpoint_id,) = tx.execute(latest, place).fetchone()
    chain = tx.execute(
        """WITH RECURSIVE chain AS (
            SELECT *, 0 AS age FROM checkpoints WHERE thread_id = ? AND namespace = ? AND id = ?
            UNION ALL
            SELECT parent.*, age + 1 FROM chain JOIN checkpoints parent ON parent.thread_id = chain.thread_id
                AND parent.namespace = chain.namespace AND parent.id = chain.parent_id WHERE chain.is_change = 1
        ) SELECT * FROM chain ORDER BY age DESC""",
        [*place, checkpoint_id],
    ).fetchall()
    if not chain:
        return None
    writes = tx.execute(
        """SELECT task_id, channel, encoding, body FROM checkpoint_writes
        WHERE thread_id = ? AND namespace = ? AND checkpoint_id = ? ORDER BY task_path, task_id, position""",
        [*place, checkpoint_id],
    ).fetchall()
    return Stored([Row(*row[:-1]) for row in chain], writes)


def delete_thread(tx: Transaction, thread_id: str) -> None:
    _delete(tx, "thread_id = ?", [thread_id])


def delete_run(tx: Transaction, run_key: str) -> None:
    _delete(tx, *of_run(run_key))


def _delete(tx: Transaction, where: str, parameters: list[str]) -> None:
    for table in ("checkpoints", "checkpoint_writes"):
        tx.execute(f"DELETE FROM {table} WHERE {where}", parameters)
