"""The audit trail: who did what, and when. It holds digests of payloads, and is only ever added to."""

import itertools
import time
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from handrail.core.data import decoding, pack, unpack
from handrail.storage.buffering import Insert, add_row
from handrail.storage.database import Transaction

Kind = Literal["status", "model", "tool", "refusal", "route", "fallback", "request", "decision"]
SYSTEM = "handrail"
_INSERT = Insert("audit", "DO NOTHING")
_ordinals = itertools.count()


class AuditEvent(NamedTuple):
    at: float
    ordinal: int
    """Orders events of one instant."""
    kind: Kind
    actor: str
    step: int | None
    subject: str | None
    outcome: str | None
    seconds: float | None
    digest: str | None
    kept: Any


def event(
    run_key: str,
    kind: Kind,
    actor: str,
    subject: str | None = None,
    outcome: str | None = None,
    *,
    step: int | None = None,
    seconds: float | None = None,
    payload: Any = None,
    kept: dict[str, Any] | None = None,
) -> AuditEvent:
    digest = None if payload is None else _digest(run_key, payload)
    ordinal = next(_ordinals) % 2**31
    return AuditEvent(
        time.time(),
        ordinal,
        kind,
        actor,
        step,
        subject,
        outcome,
        seconds,
        digest,
        pack(kept) if kept else None,
    )


def _digest(run_key: str, payload: Any) -> str:
    """Keyed by the run, so that equal payloads of different runs cannot be matched up."""
    return blake2b(pack(payload), digest_size=8, key=run_key.encode()).hexdigest()


def append(tx: Transaction, run_key: str, events: Sequence[AuditEvent]) -> None:
    for each in events:
        add_row(tx, _INSERT, (run_key, each.at, each.ordinal), (run_key, *each))


def record(
    tx: Transaction,
    run_key: str,
    kind: Kind,
    actor: str,
    subject: str,
    outcome: str | None = None,
    payload: Any = None,
) -> None:
    append(tx, run_key, [event(run_key, kind, actor, subject, outcome, payload=payload)])


def of_run(tx: Transaction, run_key: str) -> list[AuditEvent]:
    query = f"SELECT {', '.join(AuditEvent._fields)} FROM audit WHERE run_key = ? ORDER BY at, ordinal"
    events = map(AuditEvent._make, tx.execute(query, [run_key]).fetchall())
    with decoding("an event in the audit trail"):
        return [each._replace(kept=unpack(each.kept)) for each in events]
