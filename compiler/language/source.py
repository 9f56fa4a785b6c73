"""Parsed values that remember where they were written."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

from handrail.core.data import from_json

_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False}


@dataclass(frozen=True, eq=False)
class Source:
    path: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.lines[:-1]), initial=0))

    def locate(self, offset: int) -> tuple[int, int]:
        """Line and column, from 0."""
        line = bisect_right(self.line_starts, offset) - 1
        return line, offset - self.line_starts[line]


@dataclass(frozen=True, slots=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.locate(self.start)[0] + 1


class Text(str):
    """Every scalar is kept as typed, so `no`, `0123` and `12:30` change only where a schema asks."""

    span: Span
    is_bare: bool

    def __new__(cls, value: str, span: Span, is_bare: bool = False) -> Self:
        text = super().__new__(cls, value)
        text.span, text.is_bare = span, is_bare
        return text

    def part(self, start: int, end: int) -> Span:
        """Where `self[start:end]` stands in the file, past quotes, escapes and folded lines."""
        source, limit = self.span.source, self.span.end
        opening = source.text[self.span.start : self.span.start + 1]
        position = self.span.start + (not self.is_bare and opening in "\"'")
        if not self.is_bare and opening in ("|", ">"):
            position = source.text.find("\n", position) + 1
        first = None
        for index, character in enumerate(self[: max(end, start + 1)]):
            if not character.isspace():
                if (found := source.text.find(character, position, limit)) < 0:
                    return self.span
                position = found + 1
                first = found if first is None and index >= start else first
        return Span(source, position if first is None else first, position)

    def typed(self) -> Any:
        """What it is where no schema says: a number or a boolean if it is bare and looks like JSON's."""
        if self.is_bare:
            with suppress(ValueError):
                return _WORDS[self] if self in _WORDS else from_json(self)
        return str(self)


class Map(dict[Any, Any]):
    """Its keys are Texts, which are found by any equal string."""

    span: Span

    def key(self, name: str) -> Text:
        key: Text = next(key for key in self if key == name)
        return key


class Seq(list[Any]):
    span: Span


def typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    return value.typed() if isinstance(value, Text) else value
