"""What conditions and templates read, and the shape that the compiler gives them."""

from enum import Enum
from typing import Any, Protocol

from handrail.core.data import to_json

Parts = tuple[str | int, ...]


class Unknown(Enum):
    UNKNOWN = "unknown"


UNKNOWN = Unknown.UNKNOWN


class Scope(Protocol):
    def lookup(self, path: Parts) -> Any:
        """The value at a path such as ("calls", "order.query", "data", "amount"), or UNKNOWN."""


class Condition(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def paths(self) -> frozenset[Parts]:
        """All that it may read."""

    def test(self, scope: Scope) -> bool | None:
        """None when the answer depends on a missing value."""


class Expression(Protocol):
    def value(self, scope: Scope) -> Any: ...


class Arguments(Protocol):
    def fill(self, scope: Scope, schema: dict[str, Any]) -> Any:
        """A step's arguments, or a Mismatch if a value that they need is missing."""

    def differing(self, scope: Scope, other: Scope) -> tuple[str, ...]:
        """The names of those that the two scopes would fill differently."""


def as_text(value: Any) -> str:
    return "(unknown)" if value is UNKNOWN else value if isinstance(value, str) else to_json(value)


def descend(value: Any, path: Parts) -> Any:
    for part in path:
        if isinstance(value, dict):
            value = value.get(str(part), UNKNOWN)
        elif isinstance(value, list) and isinstance(part, int) and -len(value) <= part < len(value):
            value = value[part]
        else:
            return UNKNOWN
    return value
