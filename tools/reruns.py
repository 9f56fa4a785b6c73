"""Noticing that a model is making a whole turn of writes again."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from handrail.core.data import digest
from handrail.storage.precedents import Rerun
from handrail.tools.tool import Tool


class Turn(NamedTuple):
    prefix: str
    """How the slots of its calls begin."""
    calls: Sequence[tuple[Tool, Any]]


def repeated_turn(latest: Turn, before: Iterable[Turn]) -> list[Rerun]:
    """One, if the latest turn begins by making again all that the last turn with writes did."""
    if len(latest.calls) > 1 and (now := _writes_of(latest)):
        for turn in before:
            if earlier := _writes_of(turn):
                return [Rerun(latest.prefix, (turn.prefix,))] if now[: len(earlier)] == earlier else []
    return []


def _writes_of(turn: Turn) -> list[str]:
    """With the reads between them, which may be why they are made."""
    writing = [index for index, (tool, _) in enumerate(turn.calls) if tool.rules.writes]
    calls = turn.calls[writing[0] : writing[-1] + 1] if writing else ()
    return [digest(tool.name, _comparable(tool, args)) for tool, args in calls]


def _comparable(tool: Tool, args: Any) -> Any:
    """An argument that is left out is the same as its default."""
    fields = tool.arguments.schema.get("properties", {})
    defaults = {
        name: field["default"]
        for name, field in fields.items()
        if isinstance(field, dict) and "default" in field
    }
    return defaults | args if isinstance(args, dict) else str(args)
