"""Tools that cost nothing, so that only the runtime is measured. Every side is given these same functions."""

import os
from functools import wraps

from tally import calls


def counted(function):
    """Async, except in the benchmark of sync `invoke`."""

    @wraps(function)
    def sync(*args, **kwargs):
        calls[function.__name__] += 1
        return function(*args, **kwargs)

    @wraps(function)
    async def not_sync(*args, **kwargs):
        return sync(*args, **kwargs)

    return sync if os.environ.get("SYNC_TOOLS") else not_sync


@counted
def order_query(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "amount": 199, "state": "paid"}


@counted
def order_validate(order_id: str) -> dict:
    """Say whether an order can be refunded."""
    return {"ok": True}


@counted
def payment_refund(order_id: str, amount: float) -> dict:
    """Pay money back."""
    return {"refund_id": "R1"}


@counted
def notify_user(order_id: str, kind: str) -> dict:
    """Write to the customer."""
    return {"sent": True}


@counted
def order_finish(order_id: str) -> dict:
    """Mark the ticket as settled."""
    return {"closed": True}


@counted
def page_read(number: int) -> str:
    """Read a page."""
    return os.urandom(500).hex()
