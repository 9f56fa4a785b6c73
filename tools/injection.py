"""Parameters that are the program's to fill, and never the model's."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

Injected = Literal["context", "config", "callbacks", "run_manager"]
# By name, so that checking a flow need not import LangChain.
_SUPPLIED: dict[str, Injected] = {"ToolContext": "context", "RunnableConfig": "config"}
_NOT_SUPPLIED = ("InjectedToolArg", "ToolRuntime")
_HINT = (
    "take a parameter of type ToolContext or RunnableConfig instead, or fix the value with functools.partial"
)


class BadTool(TypeError):
    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.hint = hint


def injected_in(hints: Mapping[str, Any]) -> dict[str, Injected]:
    """What to give each of these parameters that is meant to be injected. Raises if one cannot be."""
    found: dict[str, Injected] = {}
    for name, hint in hints.items():
        supplied = [_SUPPLIED[mark] for mark in map(_mark, _alternatives(hint)) if mark in _SUPPLIED]
        if supplied or (hint is None and name == "ctx"):
            found[name] = supplied[0] if supplied else "context"
        elif mark := next(filter(None, map(_mark, _parts(hint, set()))), None):
            raise BadTool(
                f"Handrail cannot inject '{name}', and a model must not fill the {mark} in it", _HINT
            )
    return found


def _mark(part: Any) -> str | None:
    kind = get_origin(part) or part
    kind = kind if isinstance(kind, type) else type(kind)
    bases = {base.__name__ for base in kind.__mro__ if base.__module__.startswith(("handrail.", "lang"))}
    if supplied := bases & _SUPPLIED.keys():
        return supplied.pop()
    return None if bases.isdisjoint(_NOT_SUPPLIED) else str(kind.__name__)


def _alternatives(hint: Any) -> Iterator[Any]:
    hint = getattr(hint, "__value__", hint)  # of a `type` alias
    if get_origin(hint) is Annotated:
        yield from _alternatives(get_args(hint)[0])
    elif get_origin(hint) in (Union, UnionType):
        yield from (each for option in get_args(hint) for each in _alternatives(option))
    else:
        yield hint


def _parts(hint: Any, seen: set[Any]) -> Iterator[Any]:
    """Every type and annotation in a hint, through the fields of its classes."""
    yield hint
    inner = list(get_args(hint))
    if (isinstance(hint, type) or hasattr(hint, "__value__")) and hint not in seen:
        seen.add(hint)
        inner += [hint.__value__] if hasattr(hint, "__value__") else field_hints(hint).values()
    for each in inner:
        yield from _parts(each, seen)


def field_hints(kind: type) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        return {name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, tuple):
        with suppress(NameError):  # pydantic reports it
            return get_type_hints(kind, include_extras=True)
    return {}
