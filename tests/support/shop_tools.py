"""Each test project's tools.py. Every call is counted at the tool, in the file named by EFFECTS."""

import json
import os
import time
from pathlib import Path

from handrail import ToolError, tool

AMOUNTS = {"A": 199, "B": 899}


def record(name, /, **args):
    with Path(os.environ["EFFECTS"]).open("a") as effects:
        effects.write(json.dumps([name, args]) + "\n")


@tool("order.query", risk="read_only")
async def query(order_id: str):
    """Look an order up."""
    record("order.query", order_id=order_id)
    if order_id not in AMOUNTS:
        raise ToolError(f"There is no order {order_id}.")
    return {"amount": AMOUNTS[order_id]}


@tool("payment.refund", risk="write_irreversible", approval="args.amount > 500")
async def refund(order_id: str, amount: float, currency: str = "EUR"):
    """Pay money back."""
    if amount == 13:
        raise ToolError("The bank declined.")
    record("payment.refund", order_id=order_id, amount=amount)
    return {"refund_id": f"R-{order_id}"}


@tool("payment.recall", risk="write_irreversible", approval=False)
async def recall(refund_id: str):
    record("payment.recall", refund_id=refund_id)


@tool("flag.set", risk="write_reversible")
def set_flag(on: bool):
    record("flag.set", on=on)
    return {"on": on}


@tool("echo", risk="read_only")
async def echo(value=None):
    record("echo", value=value)
    return {"value": value}


@tool("gate.wait", risk="read_only")
def wait_at_gate():
    """Blocks until the test makes a file named `open`."""
    record("gate.wait")
    while not Path(os.environ["EFFECTS"]).with_name("open").exists():
        time.sleep(0.01)
