"""The events of a followed run, kept so that a client can catch up from any process."""

import zlib
from collections.abc import Sequence

from handrail.checkpointers.database import Transaction
from handrail.core.data import pack, unpack
from handrail.core.events import Event

Line = tuple[int, bytes]


def line(event: Event) -> Line:
    return event.id or 0, pack([event.id, event.kind, event.node, event.data])


def append(tx: Transaction, run_key: str, lines: Sequence[Line]) -> None:
    if lines:
        body = zlib.compress(b"\n".join(text for _, text in lines), 1)
        tx.execute(
            "INSERT INTO events VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [run_key, lines[-1][0], body]
        )


def since(tx: Transaction, run_key: str, run_id: str, last_seen: int) -> list[Event]:
    query = "SELECT body FROM events WHERE run_key = ? AND last_id > ?"
    bodies = tx.execute(query, [run_key, last_seen]).fetchall()
    # By id, since a commit that was tried again may hold some of the same events.
    found = {
        number: Event(kind, run_id, node, data, id=number)
        for (body,) in bodies
        for number, kind, node, data in map(unpack, zlib.decompress(body).split(b"\n"))
    }
    return [found[number] for number in sorted(found) if number > last_seen]
