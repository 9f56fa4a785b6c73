"""Collects a flow's problems, so that one pass shows them all."""

from typing import Literal

from handrail.compiler.language.source import Map, Seq, Span, Text
from handrail.core.diagnostics import Diagnostic
from handrail.core.text import shorten

Code = Literal[
    "bad-encoding", "too-large", "yaml-syntax", "bad-indentation", "needs-quotes", "duplicate-key",
    "unknown-key", "missing-key", "bad-value", "bad-duration", "bad-name", "duplicate-name", "bad-type",
    "conflicting-keys", "no-effect", "unknown-node", "unknown-tool", "unknown-server", "unknown-trigger",
    "unknown-action", "missing-risk", "import-failed", "bad-tool", "bad-versions", "missing-file",
    "recursive-flow", "missing-price", "bad-condition", "bad-template", "unquoted-string",
    "unknown-name", "unknown-field", "similar-fields", "not-in-enum", "type-mismatch", "not-yet-produced",
    "bad-arguments", "unreachable", "hidden-route", "endless-cycle", "dead-join", "unread-review",
    "ignored-review", "replaced-guard", "lost-guard", "server-unreachable",
]  # fmt: skip
WARNINGS: frozenset[Code] = frozenset(
    {"similar-fields", "unreachable", "endless-cycle", "unread-review", "replaced-guard"}
)
MAX_DIAGNOSTICS = 200

Where = Span | Text | Map | Seq


class Problem(Exception):
    """Raised where one mistake ends the reading of one value."""

    def __init__(self, where: Where, code: Code, message: str, hint: str) -> None:
        self.details = where, code, message, hint


class TooMany(Exception):
    """A file this broken gains nothing from more diagnostics, and each hint costs time."""


class Report:
    def __init__(self, limit: int | None = MAX_DIAGNOSTICS) -> None:
        self._limit = limit
        self._found: dict[tuple[str, int, Code], Diagnostic] = {}

    def add(self, where: Where, code: Code, message: str, hint: str) -> None:
        span = where if isinstance(where, Span) else where.span
        line, column = span.source.locate(span.start)
        text = span.source.lines[line]
        diagnostic = Diagnostic(
            span.source.path,
            line + 1,
            column + 1,
            max(column + 2, min(column + span.end - span.start, len(text)) + 1),
            "warning" if code in WARNINGS else "error",
            code,
            shorten(message, 500),
            shorten(hint, 500),
            text,
        )
        self._found.setdefault((span.source.path + message, span.start, code), diagnostic)
        if self._limit and len(self._found) >= self._limit and self.has_errors:
            raise TooMany

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return sorted(self._found.values())

    @property
    def has_errors(self) -> bool:
        return any(diagnostic.severity == "error" for diagnostic in self._found.values())
