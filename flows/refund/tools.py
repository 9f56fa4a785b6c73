"""The shop's tools. flow.yaml adds the rules for refunds."""

import sqlite3
from decimal import Decimal
from typing import Annotated

import shop
from pydantic import BaseModel, Field

from handrail import ToolContext, ToolError, tool


class Order(BaseModel):
    order_id: str
    item: str
    total: Decimal
    refunded: Decimal
    tracking: str


def _order(db: sqlite3.Connection, order_id: str) -> sqlite3.Row:
    query = """SELECT *, (SELECT TOTAL(cents) FROM refunds WHERE order_id = orders.id) AS refunded
        FROM orders WHERE id = ?"""
    row: sqlite3.Row | None = db.execute(query, [order_id]).fetchone()
    if row is None:
        raise ToolError(f"There is no order {order_id}.")
    return row


@tool("order.lookup", risk="read_only")
def lookup(order_id: str) -> Order:
    """Find an order, with what it cost and what has been refunded."""
    with shop.transaction() as db:
        row = _order(db, order_id)
    total, refunded = (Decimal(int(row[column])) / 100 for column in ("total_cents", "refunded"))
    return Order(
        order_id=order_id, item=row["item"], total=total, refunded=refunded, tracking=row["tracking"]
    )


@tool("payment.refund", risk="write_irreversible")
def refund(
    order_id: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)], ctx: ToolContext
) -> dict:
    """Pay money back to the customer."""
    with shop.transaction() as db:
        _order(db, order_id)
        paid = db.execute(
            "INSERT INTO refunds VALUES (NULL, ?, ?, ?)", [order_id, int(amount * 100), ctx.user]
        )
    return {"refund_id": paid.lastrowid, "amount": amount}


@tool("customer.notify", risk="write_irreversible", approval=False)
def notify(order_id: str, text: str) -> dict:
    """Send the customer a message about an order."""
    with shop.transaction() as db:
        _order(db, order_id)
        sent = db.execute("INSERT INTO messages VALUES (NULL, ?, ?)", [order_id, text])
    return {"message_id": sent.lastrowid}


@tool("ticket.close", risk="write_reversible", idempotent=True)
def close(order_id: str, note: str) -> dict:
    """Close the order's ticket."""
    with shop.transaction() as db:
        _order(db, order_id)
        db.execute("UPDATE orders SET ticket = 'closed', note = ? WHERE id = ?", [note, order_id])
    return {"ticket": "closed"}
