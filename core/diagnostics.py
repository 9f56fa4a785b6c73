"""A located problem in a flow, and how it is shown."""

from dataclasses import dataclass
from typing import Literal
from unicodedata import east_asian_width

from handrail.core.text import printable

Severity = Literal["error", "warning"]
EXCERPT_REACH = 120


@dataclass(frozen=True, order=True)
class Diagnostic:
    """Lines and columns count characters from 1. `end_column` is just past the marked text."""

    path: str
    line: int
    column: int
    end_column: int
    severity: Severity
    code: str
    message: str
    hint: str
    source: str

    def __str__(self) -> str:
        first = max(0, self.column - 1 - EXCERPT_REACH)
        last = self.column - 1 + EXCERPT_REACH
        source = self.source.replace("\t", " ")
        before = printable(source[first : self.column - 1])
        marked = printable(source[self.column - 1 : min(self.end_column - 1, last)])
        gutter = " " * len(str(self.line))
        head = f"{self.path}:{self.line}:{self.column}: {self.severity}[{self.code}]: {self.message}"
        return (
            f"{printable(head)}\n  {self.line} | {printable(source[first:last])}".rstrip() + "\n"
            f"  {gutter} | {' ' * _width(before)}{'^' * max(1, _width(marked))}\n"
            f"  hint: {printable(self.hint)}"
        )


def _width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
