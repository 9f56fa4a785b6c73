"""Every call that the gate has answered, with its result. This is what `calls.<tool>` reads in a rule."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from handrail.core.data import decoding
from handrail.storage.database import Transaction, starting_with
from handrail.storage.encoding import as_plain, from_plain


class StoredCall(NamedTuple):
    args: dict[str, Any]
    omitted: list[str]
    """The tool's arguments that it left out."""
    result: dict[str, Any]


def record(tx: Transaction, run_key: str, tool: str, visit: str, slot: str, call: StoredCall) -> None:
    """A call that is made again, after a crash, takes the place of its earlier self."""
    place = [run_key, tool, visit]
    tx.execute(
        """INSERT INTO calls VALUES (?, ?, ?, ?,
            (SELECT COALESCE(MAX(sequence), 0) + 1 FROM calls WHERE run_key = ? AND tool = ? AND visit = ?), ?)
        ON CONFLICT (run_key, tool, visit, slot) DO UPDATE SET sequence = excluded.sequence, body = excluded.body""",
        [*place, slot.removeprefix(visit), *place, as_plain(call._asdict())[1]],
    )


def has_any(tx: Transaction, run_key: str, tool: str, visit: str, slot_prefix: str) -> bool:
    inside, bounds = starting_with("slot", slot_prefix.removeprefix(visit))
    query = f"SELECT 1 FROM calls WHERE run_key = ? AND tool = ? AND visit = ? AND {inside}"
    return bool(tx.execute(query, [run_key, tool, visit, *bounds]).fetchall())


def find(
    tx: Transaction, run_key: str, tools: Collection[str], visits: Sequence[str]
) -> dict[str, list[StoredCall]]:
    """By tool, in the order of `visits`, and within each the newest first."""
    found, rank = {}, {visit: index for index, visit in enumerate(visits)}
    query = f"""SELECT visit, sequence, body FROM calls
        WHERE run_key = ? AND tool = ? AND visit IN ({", ".join("?" * len(visits))})"""
    for tool in tools:
        rows = sorted(
            tx.execute(query, [run_key, tool, *visits]).fetchall(), key=lambda r: (rank[r[0]], -r[1])
        )
        with decoding(f"a call of {tool}"):
            found[tool] = [StoredCall(**from_plain(body)) for *_, body in rows]
    return found
