from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from handrail import tool


class Order(BaseModel):
    amount: Decimal
    state: Literal["paid", "shipped"]


@tool("order.query", risk="read_only")
def query(order_id: str) -> Order: ...


@tool("payment.refund", risk="write_irreversible")
def refund(order_id: str, amount: Decimal, speed: Literal["slow", "fast"] = "slow") -> Order: ...


def plain(order_id: str): ...


def recall(refund_id: str): ...


def positional(*order_ids): ...
