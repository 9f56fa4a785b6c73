"""`once_per` keys. They outlive their runs, and hold only digests."""

from collections.abc import Sequence

from handrail.checkpointers.database import Transaction


def holder(tx: Transaction, key: str) -> tuple[str, str] | None:
    """The run and slot of the write that has the key."""
    row = tx.execute("SELECT run_key, slot FROM business_keys WHERE key = ?", [key]).fetchone()
    return (row[0], row[1]) if row else None


def take(tx: Transaction, keys: Sequence[str], run_key: str, slot: str) -> bool:
    """All of them, or none."""
    for key in keys:
        insert = "INSERT INTO business_keys VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        if not tx.execute(insert, [key, run_key, slot]).rowcount:
            free(tx, keys, run_key, slot)
            return False
    return True


def free(tx: Transaction, keys: Sequence[str], run_key: str, slot: str) -> None:
    for key in keys:
        tx.execute(
            "DELETE FROM business_keys WHERE key = ? AND run_key = ? AND slot = ?", [key, run_key, slot]
        )
