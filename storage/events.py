"""The events of a followed run, kept so that a client can catch up from any process."""

import zlib
from collections.abc import Sequence

from handrail.core.data import decoding, pack, unpack
from handrail.core.events import Event
from handrail.storage.database import Transaction

Line = tuple[int, bytes]


def line(event: Event) -> Line:
    fields = [event.id, event.kind, event.node, event.data]
    return event.id or 0, pack([*fields, event.visible] if event.visible else fields)


def encode(lines: Sequence[Line]) -> bytes:
    return zlib.compress(b"\n".join(text for _, text in lines), 1)


def decode(body: bytes, run_id: str) -> list[Event]:
    with decoding(f"an event of run {run_id}"):
        return [
            Event(kind, run_id, node, data, None, number, *visible)
            for number, kind, node, data, *visible in map(unpack, zlib.decompress(body).split(b"\n"))
        ]


def append(tx: Transaction, run_key: str, lines: Sequence[Line]) -> None:
    if lines:
        row = [run_key, lines[-1][0], encode(lines)]
        tx.execute("INSERT INTO events VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)


def since(tx: Transaction, run_key: str, run_id: str, last_seen: int) -> list[Event]:
    query = "SELECT body FROM events WHERE run_key = ? AND last_id > ?"
    bodies = tx.execute(query, [run_key, last_seen]).fetchall()
    # By id, since a commit that was tried again may hold some of the same events.
    found = {event.id or 0: event for (body,) in bodies for event in decode(body, run_id)}
    return [found[number] for number in sorted(found) if number > last_seen]
