"""Every @tool in this file is known to the flows beside it."""

from decimal import Decimal
from pathlib import Path

from handrail import ToolError, tool

ORDERS = {"A1": {"total": 80, "days_late": 6}, "A2": {"total": 35, "days_late": 0}}


@tool("order.lookup", risk="read_only")
def lookup(order_id: str) -> dict[str, int]:
    """An order's total, and how many days late it is."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool("credit.grant", risk="write_irreversible", once_per=["order_id"])
def grant(order_id: str, amount: Decimal) -> dict[str, Decimal]:
    """Give the customer store credit for an order."""
    with Path(__file__).with_name("credits.csv").open("a") as credits:
        print(order_id, amount, sep=",", file=credits)
    return {"granted": amount}
