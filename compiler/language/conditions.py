"""What a condition means. Besides true and false there is unknown, which a missing value gives."""

import logging
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

from handrail.compiler.language.paths import Path
from handrail.compiler.language.source import Span, Text
from handrail.core.data import digest
from handrail.core.expressions import UNKNOWN, Parts, Scope

log = logging.getLogger("handrail")
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CLOCK_OR_MONTH = re.compile(r"[0-9]{2}(:[0-9]{2}){1,2}|[0-9]{4}-[0-9]{2}")


@dataclass(frozen=True, eq=False)
class Term:
    home: Text
    start: int
    end: int

    def __str__(self) -> str:
        return self.home[self.start : self.end]

    @property
    def span(self) -> Span:
        return self.home.part(self.start, self.end)


@dataclass(frozen=True, eq=False)
class Literal(Term):
    constant: Any

    def value(self, scope: Scope) -> Any:
        return self.constant


@dataclass(frozen=True, eq=False)
class ListOf(Term):
    items: tuple["Expr", ...]

    def value(self, scope: Scope) -> Any:
        return [item.value(scope) for item in self.items]


@dataclass(frozen=True, eq=False)
class Length(Term):
    operand: "Expr"

    def value(self, scope: Scope) -> Any:
        value = self.operand.value(scope)
        return len(value) if isinstance(value, str | list | dict) else UNKNOWN


@dataclass(frozen=True, eq=False)
class Comparison(Term):
    left: "Expr"
    operator: str
    right: "Expr"

    def value(self, scope: Scope) -> Any:
        left, right = self.left.value(scope), self.right.value(scope)
        if self.operator in ORDERINGS:
            is_written = isinstance(self.left, Literal) or isinstance(self.right, Literal)
            pair = _numbers(left, right) or _ordered_texts(left, right, is_written)
            return ORDERINGS[self.operator](*pair) if pair else UNKNOWN
        verdict = self._contains(right, left) if self.operator.endswith("in") else _equal(left, right)
        return _negate(verdict) if self.operator in ("!=", "not in") else verdict

    def _contains(self, whole: Any, part: Any) -> Any:
        if isinstance(whole, list | dict) and part is not UNKNOWN:
            return _combine([_equal(part, item) for item in whole], decisive=True)
        # Only written text is sought inside a text. Otherwise "" would be in every list typed as one.
        if isinstance(whole, str) and isinstance(part, str) and isinstance(self.left, Literal):
            return part in whole
        return UNKNOWN


@dataclass(frozen=True, eq=False)
class Not(Term):
    operand: "Expr"

    def value(self, scope: Scope) -> Any:
        return _negate(self.operand.value(scope))


@dataclass(frozen=True, eq=False)
class Logic(Term):
    operator: str
    operands: tuple["Expr", ...]

    def value(self, scope: Scope) -> Any:
        return _combine([operand.value(scope) for operand in self.operands], decisive=self.operator == "or")


Expr = Path | Literal | ListOf | Length | Comparison | Not | Logic


@dataclass(frozen=True, eq=False)
class Condition:
    text: str
    root: Expr

    @cached_property
    def paths(self) -> frozenset[Parts]:
        return frozenset(path.parts for path in paths_in(self.root))

    def test(self, scope: Scope) -> bool | None:
        verdict = self.root.value(scope)
        if isinstance(verdict, bool):
            return verdict
        missing = [str(path) for path in paths_in(self.root) if path.value(scope) is UNKNOWN]
        log.warning(
            "`%s` is unknown: %s",
            self.text,
            f"no value for {', '.join(missing)}" if missing else "the types differ",
        )
        return None


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case ListOf(items=operands) | Logic(operands=operands):
            return operands
        case Length(operand=operand) | Not(operand=operand):
            return (operand,)
        case Comparison(left=left, right=right):
            return left, right
    return ()


def paths_in(expr: Expr) -> Iterator[Path]:
    if isinstance(expr, Path):
        yield expr
    for child in children(expr):
        yield from paths_in(child)


def _negate(value: Any) -> Any:
    return not value if isinstance(value, bool) else UNKNOWN


def _combine(values: list[Any], decisive: bool) -> Any:
    if any(value is decisive for value in values):
        return decisive
    return not decisive if all(isinstance(value, bool) for value in values) else UNKNOWN


def _numbers(*values: Any) -> list[Decimal] | None:
    """Amounts often travel as text, and as text "899" is more than "1000"."""
    if all(
        type(value) in (int, float) or (isinstance(value, str) and _DECIMAL.fullmatch(value))
        for value in values
    ):
        return [Decimal(repr(value) if isinstance(value, float) else value) for value in values]
    return None


def _ordered_texts(left: Any, right: Any, is_written: bool) -> Sequence[Any] | None:
    """Dates, times, and words against one that the flow gives.

    Other text has no order: "$9000" would be less than "199.00", and "nine thousand" than "one hundred".
    """
    if not (isinstance(left, str) and isinstance(right, str)):
        return None
    if is_written and not re.search(r"\d", left + right):
        return left, right
    if re.sub("[0-9]", "0", left) == re.sub("[0-9]", "0", right) and _CLOCK_OR_MONTH.fullmatch(left):
        return left, right
    return _moments(left, right)


def _moments(*texts: str) -> list[datetime] | None:
    if not all(map(_DATE.match, texts)):
        return None
    try:
        moments = list(map(datetime.fromisoformat, texts))
    except ValueError:
        return None
    if any(map(_DATE.fullmatch, texts)):  # a day begins at midnight by the other's clock
        return [moment.replace(tzinfo=None) for moment in moments]
    return moments if len({moment.tzinfo is None for moment in moments}) == 1 else None


def _equal(left: Any, right: Any) -> Any:
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    if left is None or right is None:
        return left is right
    if type(left) is type(right) and isinstance(left, list | dict):
        return UNKNOWN if UNKNOWN in left or UNKNOWN in right else digest(left) == digest(right)
    if type(left) is type(right):
        return left == right
    return pair[0] == pair[1] if (pair := _numbers(left, right)) else UNKNOWN
