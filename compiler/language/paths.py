"""Paths, such as `coordinator.result.items[0].price` and `calls.order.query.data`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from handrail.compiler.language.source import Span, Text
from handrail.core.expressions import Parts, Scope

NAME = r"[^\W\d][\w-]*"
PATH = re.compile(rf"{NAME}(?:\.\w[\w-]*|\[-?[0-9]{{1,9}}\])*")
_PART = re.compile(r"\[(-?[0-9]+)\]|\w[\w-]*")
CALL_FIELDS = ("args", "success", "data", "error")
IsTool = Callable[[str], bool]


@dataclass(frozen=True, eq=False)
class Path:
    parts: Parts
    """After `calls`, a tool's whole name is one part."""
    home: Text
    offsets: tuple[tuple[int, int], ...]

    def __str__(self) -> str:
        return self.upto(len(self.parts))

    def upto(self, count: int) -> str:
        return self.home[self.offsets[0][0] : self.offsets[count - 1][1]]

    @property
    def span(self) -> Span:
        return self.home.part(self.offsets[0][0], self.offsets[-1][1])

    def span_of(self, index: int) -> Span:
        return self.home.part(*self.offsets[index])

    def value(self, scope: Scope) -> Any:
        return scope.lookup(self.parts)


def read_path(home: Text, start: int, end: int, is_tool: IsTool) -> Path:
    found = list(_PART.finditer(home, start, end))
    parts = [
        int(part[1] or part[0]) if part[1] or re.fullmatch("0|[1-9][0-9]{0,8}", part[0]) else part[0]
        for part in found
    ]
    offsets = [part.span() for part in found]
    if parts[0] == "calls" and len(parts) > 1:
        # Names hold dots, so the name ends where a call's field begins, or else where a known name does.
        name = {stop: home[offsets[1][0] : offsets[stop - 1][1]] for stop in range(2, len(parts) + 1)}
        before_field = [stop for stop in name if stop < len(parts) and parts[stop] in CALL_FIELDS]
        known = [stop for stop in name if is_tool(name[stop])]
        stop = next((stop for stop in before_field if stop in known), None) or min(
            before_field or known[-1:] or [len(parts)]
        )
        parts[1:stop] = [name[stop]]
        offsets[1:stop] = [(offsets[1][0], offsets[stop - 1][1])]
    return Path(tuple(parts), home, tuple(offsets))
