"""What a tool's `fields` lets a model, and the run's own user, see."""

from collections.abc import Iterable, Sequence
from typing import Any

HIDDEN = "(hidden)"


def pick(data: Any, fields: Sequence[str]) -> Any:
    """Only these fields, or everything if there are none. `rows.id` looks inside lists."""
    return _pick(data, [field.split(".") for field in fields]) if fields else data


def _pick(data: Any, paths: list[list[str]]) -> Any:
    if isinstance(data, list):
        return [_pick(item, paths) for item in data]
    if not isinstance(data, dict) or [] in paths:
        return data
    wanted = {name: [path[1:] for path in paths if path[0] == name] for name in data}
    return {name: _pick(data[name], rest) for name, rest in wanted.items() if rest}


def in_common(narrowings: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """The fields that every one of these leaves visible."""

    def within(fields: Sequence[str], others: Sequence[str]) -> list[str]:
        return [field for field in fields if any(f"{field}.".startswith(f"{other}.") for other in others)]

    common: Sequence[str] = ()
    for fields in filter(None, narrowings):
        # No fields at all would mean everything.
        common = (within(common, fields) + within(fields, common) or [HIDDEN]) if common else fields
    return tuple(dict.fromkeys(common))


def visible_data(result: dict[str, Any], fields: Sequence[str]) -> Any:
    """A composite tool's result also holds what the `fields` of its parts have left of it."""
    return pick(result.get("visible", result["data"]), fields)


def masked(args: dict[str, Any], hidden: Sequence[str]) -> dict[str, Any]:
    return {name: HIDDEN if name in hidden else value for name, value in args.items()}
