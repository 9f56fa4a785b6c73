"""Numbered scripts that bring a database's schema up to date, and what SQL alone cannot fill in."""

from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files

from handrail.core.data import pack, preview, unpack
from handrail.core.errors import StorageError
from handrail.storage.database import Transaction, in_pages
from handrail.storage.migrations.old_calls import fill_calls
from handrail.storage.migrations.old_reasons import fill_reasons


def migrations() -> list[str]:
    scripts = [file for file in files(__name__).iterdir() if file.name.endswith(".sql")]
    return [file.read_text("utf-8") for file in sorted(scripts, key=lambda file: file.name)]


def migrate(tx: Transaction) -> None:
    tx.execute("CREATE TABLE IF NOT EXISTS handrail_schema (version INTEGER PRIMARY KEY)")
    (current,) = tx.execute("SELECT COALESCE(MAX(version), 0) FROM handrail_schema").fetchone()
    scripts = migrations()
    if current > len(scripts):
        raise StorageError(
            f"the database has schema version {current}, from a newer Handrail; "
            f"this one knows up to version {len(scripts)}"
        )
    for version, script in enumerate(scripts[current:], current + 1):
        for statement in filter(str.strip, script.split(";\n")):
            tx.execute(statement)
        for fill in _FILLS.get(version, ()):
            fill(tx)
        tx.execute("INSERT INTO handrail_schema VALUES (?)", [version])


def _fill_previews(tx: Transaction) -> None:
    for key, given in in_pages(tx, "run_data", ["run_key"], "input", size=20):
        with suppress(StorageError):
            tx.execute("UPDATE runs SET preview = ? WHERE key = ?", [pack(preview(unpack(given))), key])


def _fill_ledger(tx: Transaction) -> None:
    for run_key, slot, call in in_pages(tx, "ledger", ["run_key", "slot"], "call"):
        with suppress(StorageError):
            if item := unpack(call)["item"]:
                tx.execute("UPDATE ledger SET item = ? WHERE run_key = ? AND slot = ?", [item, run_key, slot])
    tx.execute(
        """UPDATE ledger SET repeats = (
            SELECT slot FROM ledger twin WHERE twin.run_key = ledger.run_key AND twin.digest = ledger.digest
                AND twin.sequence < ledger.sequence AND twin.state IN ('done', 'undone')
            ORDER BY twin.sequence DESC LIMIT 1
        ) WHERE state = 'repeat'"""
    )


_FILLS: dict[int, tuple[Callable[[Transaction], None], ...]] = {
    3: (_fill_previews, _fill_ledger, fill_calls, fill_reasons)
}
