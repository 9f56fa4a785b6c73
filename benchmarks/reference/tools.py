"""Tools that cost nothing, so that only the runtime is measured. `calls` shows that each side did the work."""

from collections import Counter

from handrail import tool

calls: Counter[str] = Counter()


@tool("order.query", risk="read_only")
async def order_query(order_id: str) -> dict:
    """Find an order."""
    calls["order.query"] += 1
    return {"order_id": order_id, "amount": 199, "state": "paid"}


@tool("order.validate", risk="read_only")
async def order_validate(order_id: str) -> dict:
    """Say whether an order can be refunded."""
    calls["order.validate"] += 1
    return {"ok": True}


@tool("payment.refund", risk="write_irreversible", approval="args.amount > 500")
async def payment_refund(order_id: str, amount: float) -> dict:
    """Pay money back."""
    calls["payment.refund"] += 1
    return {"refund_id": "R1"}


@tool("notify.user", risk="write_irreversible", approval=False)
async def notify_user(order_id: str, kind: str) -> dict:
    """Write to the customer."""
    calls["notify.user"] += 1
    return {"sent": True}


@tool("order.finish", risk="write_reversible")
async def order_finish(order_id: str) -> dict:
    """Mark the ticket as settled."""
    calls["order.finish"] += 1
    return {"closed": True}
