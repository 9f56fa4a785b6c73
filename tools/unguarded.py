"""Stopping a tool with rules when a LangChain agent calls it directly, where none of them would apply."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

from handrail.core.errors import ConfigError

_originals: WeakKeyDictionary[Any, Callable[..., Any]] = WeakKeyDictionary()
_gate_at: ContextVar[str | None] = ContextVar("handrail_gate_at", default=None)


def _graph_node() -> str | None:
    """None outside LangChain, as in a unit test."""
    module = sys.modules.get("langchain_core.runnables.config")
    config = module and module.var_child_runnable_config.get()
    return None if config is None else str(config.get("metadata", {}).get("langgraph_checkpoint_ns", ""))


@contextmanager
def behind_gate() -> Iterator[None]:
    """A tool that the gate runs may call others as helpers. An agent that it starts may not."""
    earlier = _gate_at.set(_graph_node() or "")
    try:
        yield
    finally:
        _gate_at.reset(earlier)


def refuse_unless_gated(name: str, node: str | None) -> None:
    gate_at = _gate_at.get()
    if node is not None and (gate_at is None or node not in (gate_at, "")):
        raise ConfigError(
            f"{name} was called by LangChain directly, so none of its rules would apply, and it was not run; "
            "give the agent the tools of handrail.gate(...) instead"
        )


def watched(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    if function in _originals:
        return function

    async def awaiting(*args: Any, **named: Any) -> Any:
        refuse_unless_gated(name, _graph_node())
        return await function(*args, **named)

    def calling(*args: Any, **named: Any) -> Any:
        refuse_unless_gated(name, _graph_node())
        return function(*args, **named)

    wrapper = wraps(function)(awaiting if inspect.iscoroutinefunction(function) else calling)
    _originals[wrapper] = function
    return wrapper


def unwatched(target: Any) -> Any:
    if isinstance(target, MethodType) and (inner := unwatched(target.__func__)) is not target.__func__:
        return MethodType(inner, target.__self__)
    return _originals.get(target, target) if inspect.isfunction(target) else target


def watch_langchain_tool(tool: Any, name: str) -> None:
    from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager

    class Watcher(BaseCallbackHandler):
        raise_error = run_inline = True

        def on_tool_start(self, *args: Any, parent_run_id: Any = None, **details: Any) -> None:
            if parent_run_id or details.get("tool_call_id"):
                refuse_unless_gated(name, (details.get("metadata") or {}).get("langgraph_checkpoint_ns", ""))

    if isinstance(tool.callbacks, BaseCallbackManager):
        tool.callbacks = tool.callbacks.handlers
    tool.callbacks = [*(tool.callbacks or ()), Watcher()]
