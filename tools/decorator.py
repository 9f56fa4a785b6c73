"""`@tool`. It marks the function; the compiler reads and checks the keys."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar, overload

from handrail.core.risk import Risk
from handrail.tools.unguarded import unwatched, watch_langchain_tool, watched

F = TypeVar("F")
_GUARDS = ("permission", "allow", "approval", "fields")
MARK = "__handrail_tools__"


@dataclass(frozen=True)
class Declaration:
    keys: dict[str, Any]
    file: str
    line: int


@overload
def tool(name: str | None = None, /, **keys: Any) -> Callable[[F], F]: ...
@overload
def tool(name: F, /) -> F: ...
def tool(name: Any = None, /, **keys: Any) -> Any:
    """Declare a function or a LangChain tool as a tool. Takes the keys of a `tool:` entry."""
    caller = sys._getframe(1)
    file, line = caller.f_code.co_filename, caller.f_lineno

    def mark(target: Any, name: str | None) -> Any:
        declaration = Declaration({"name": name or default_name(target), **keys}, file, line)
        vars(target)[MARK] = vars(unwatched(target))[MARK] = [*declarations(target), declaration]
        if keys.get("risk") == Risk.READ_ONLY and not any(map(keys.get, _GUARDS)):
            return target
        if is_langchain_tool(target):
            watch_langchain_tool(target, declaration.keys["name"])
        return watched(target, declaration.keys["name"]) if inspect.isroutine(target) else target

    if isinstance(name, str | None):
        return lambda target: mark(target, name)
    return mark(name, None)


def declarations(target: object) -> list[Declaration]:
    # Looked up without `getattr`, which a lazy proxy or a mock in a tool file would answer.
    function = target.__func__ if isinstance(target, MethodType) else target
    try:
        return list(object.__getattribute__(function, "__dict__").get(MARK, ()))
    except AttributeError:
        return []


def is_langchain_tool(target: object) -> bool:
    """Told by its class's name, so that checking a flow need not import LangChain."""
    return any(
        base.__name__ == "BaseTool" and "langchain" in base.__module__ for base in type(target).__mro__
    )


def default_name(target: Any) -> str:
    return str(getattr(target, "name", None) or getattr(target, "__name__", type(target).__name__))
