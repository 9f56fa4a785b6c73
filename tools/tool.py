"""A tool as the gate sees it, wherever it comes from."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from handrail.core.expressions import Condition, Parts
from handrail.core.identity import Identity, ToolContext
from handrail.core.risk import Risk
from handrail.tools.schemas import Schema
from handrail.tools.validation import Shape


@dataclass(frozen=True)
class Rules:
    risk: Risk | None
    """None stands for `from_server`, until the server has been asked."""
    permission: tuple[str, ...] = ()
    allow: tuple[Condition, ...] = ()
    approval: Condition | bool | None = None
    approver: tuple[str, ...] = ()
    approval_timeout: float | None = None
    once_per: tuple[str, ...] = ()
    idempotent: bool = False
    repeatable: bool = False
    clean_errors: bool = False
    undo: str | None = None
    cache: float | None = None
    timeout: float = 30
    retries: int = 2
    audit: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    summarize: Callable[[Any], Any] | None = None
    max_chars: int = 20_000

    @property
    def writes(self) -> bool:
        return self.risk is not Risk.READ_ONLY

    @cached_property
    def reads(self) -> set[Parts]:
        """The paths in its conditions."""
        conditions = (each for each in (*self.allow, self.approval) if not isinstance(each, bool | None))
        return {path for condition in conditions for path in condition.paths}

    @property
    def may_need_person(self) -> bool:
        return self.writes or bool(self.approval)


class Unavailable(Exception):
    """The tool could not be reached, and nothing was sent to it."""


class Crashed(Exception):
    """The tool failed in a way that does not say whether it changed anything. Safe to show a model."""


@dataclass(frozen=True, eq=False)
class Tool:
    full_name: str
    """With its version, if it has one: `payment.refund@2`."""
    source: str
    description: str
    arguments: Shape
    rules: Rules
    run: Callable[[dict[str, Any], ToolContext], Any] | None = None
    """Returns the data, or an awaitable of it. Composite and built-in tools have none."""
    flow: object = None
    """Of a composite tool. The gate hands it back to its caller to be run."""
    built_in: Callable[[Any], Awaitable[Any]] | None = None
    """In place of `run`, for a tool that needs the `Call` itself."""
    returns: Schema | None = None
    blocking: bool = False
    """`run` is called in a thread, which nothing can stop."""
    reach: Callable[[Identity], Awaitable[None]] | None = None
    """Makes sure of the connection before an intent is recorded. Raises Unavailable."""
    calls_back: bool = False
    """When it runs, it tells LangChain's callbacks itself."""

    @property
    def name(self) -> str:
        return logical_name(self.full_name)


def logical_name(full_name: str) -> str:
    return full_name.partition("@")[0]


def succeeded(data: Any) -> dict[str, Any]:
    return {"success": True, "data": data, "error": None}


def failed(error: str) -> dict[str, Any]:
    return {"success": False, "data": None, "error": error}
