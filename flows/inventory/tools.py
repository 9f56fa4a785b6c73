"""Stock and suppliers come from the CSV files here. Each draft order is a file in drafts/."""

import csv
import json
from pathlib import Path

from pydantic import PositiveInt

from handrail import ToolContext, ToolError, tool

HERE = Path(__file__).parent
DRAFTS = HERE / "drafts"


def _rows(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _stock(warehouse: str) -> list[dict[str, str]]:
    if rows := [row for row in _rows("stock.csv") if row["warehouse"] == warehouse]:
        return rows
    raise ToolError(f"There is no warehouse '{warehouse}'.")


@tool("stock.levels", risk="read_only")
def levels(warehouse: str) -> dict[str, int]:
    """Units on hand, by SKU."""
    return {row["sku"]: int(row["on_hand"]) for row in _stock(warehouse)}


@tool("sales.weekly", risk="read_only")
def sales(warehouse: str) -> dict[str, list[int]]:
    """Units sold in each of the last four weeks, oldest first, by SKU."""
    return {row["sku"]: [int(row[f"week_{week}"]) for week in range(1, 5)] for row in _stock(warehouse)}


@tool("supplier.terms", risk="read_only")
def terms() -> list[dict[str, str]]:
    """Each SKU's supplier, lead time and pack size."""
    return _rows("suppliers.csv")


@tool("purchase.draft", risk="write_reversible", idempotent=True)
def draft(warehouse: str, sku: str, quantity: PositiveInt, ctx: ToolContext) -> dict[str, str]:
    """Draft a purchase order."""
    pack_size = next((int(row["pack_size"]) for row in terms() if row["sku"] == sku), None)
    if pack_size is None or quantity % pack_size:
        raise ToolError(f"{sku} is not sold in a quantity of {quantity}.")
    DRAFTS.mkdir(exist_ok=True)
    # Named by the key, so that a second attempt writes the same file.
    order = {"warehouse": warehouse, "sku": sku, "quantity": quantity, "by": ctx.user}
    (DRAFTS / f"{ctx.idempotency_key}.json").write_text(json.dumps(order))
    return {"draft_id": ctx.idempotency_key}


@tool("purchase.withdraw", risk="write_reversible", idempotent=True)
def withdraw(draft_id: str) -> None:
    """Withdraw a draft."""
    for path in DRAFTS.glob("*.json"):
        if path.stem == draft_id:
            path.unlink()
