"""The limits that count across a whole run: tokens, cost and working time."""

from handrail.core.reasons import Code, Reason
from handrail.core.signals import Failure
from handrail.nodes.context import Frame
from handrail.storage import requests


async def check_spending(frame: Frame, output_price: float = 0) -> float:
    """Returns how many tokens a reply at this price may have."""
    usage, limits = frame.run.record.usage, frame.plan.limits
    tokens = await _room(frame, "max_tokens", limits.max_tokens, usage.tokens)
    if limits.max_cost is not None:
        money = await _room(frame, "max_cost", limits.max_cost, usage.cost)
        tokens = min(tokens, money * 1_000_000 / output_price) if output_price else tokens
    return tokens


async def seconds_left(frame: Frame) -> float:
    worked = frame.run.lease.worked
    return await _room(frame, "deadline", frame.plan.limits.deadline, worked)


async def _room(frame: Frame, name: Code, limit: float, used: float) -> float:
    """A person's `retry` past a limit grants that much again."""
    allowed = limit
    if used >= allowed:
        allowed *= 1 + await frame.run.services.database.read(requests.extensions, frame.run.record.key, name)
    if used >= allowed:
        raise Failure("limit", Reason(name, {"used": used, "limit": allowed}), limit=name)
    return allowed - used
