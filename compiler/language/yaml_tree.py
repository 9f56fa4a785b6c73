"""From a file's bytes to maps, lists and texts that know their positions."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from handrail.compiler.language.source import Map, Seq, Source, Span, Text
from handrail.compiler.report import Problem, Report

MAX_BYTES = 2_000_000
MAX_NESTING = 40
MAX_EXPANDED = 5 * MAX_BYTES
_VALUE_WEIGHT = 25
_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATE_PAIR = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_SPECIAL_IN_BRACES = re.compile(
    r"""(?<=[:,\[] )(?:[a-z]+(?:\[\])+\??|[a-z]+\?|[^\s"',{}]*\$\{[^}]*\}[^\s,}]*)"""
)


def decode(path: str, data: bytes) -> Source:
    if len(data) > MAX_BYTES:
        raise Problem(
            _top(path), "too-large", f"the file is larger than {MAX_BYTES} bytes", "split it into sub-flows"
        )
    try:
        text = data.decode(Reader(data).encoding or "utf-8")
    except (ReaderError, UnicodeDecodeError) as error:
        position = error.position if isinstance(error, ReaderError) else error.start
        seen = data.decode(errors="replace")
        if getattr(error, "encoding", "") != "unicode":  # else it counts characters already
            position = len(data[:position].decode(errors="replace"))
        where = Span(Source(path, seen), position, position + 1)
        raise Problem(
            where,
            "bad-encoding",
            "this is not a character that YAML in UTF-8 or UTF-16 can hold",
            "save the file as UTF-8",
        ) from None
    return Source(path, re.sub("\r\n?", "\n", text.removeprefix("\ufeff")))


def _top(path: str) -> Span:
    return Span(Source(path, ""), 0, 0)


def parse(source: Source, report: Report) -> Any:
    text = source.text
    if text.lstrip().startswith("{"):  # JSON writes an emoji as two escapes, which YAML reads apart
        text = _SURROGATE_PAIR.sub(_one_escape, text)
        source = Source(source.path, text)
    try:
        return _Composer(source, yaml.parse(text, yaml.CSafeLoader), report).document()
    except yaml.MarkedYAMLError as error:
        raise _explain(source, error) from None


def _one_escape(found: re.Match[str]) -> str:
    try:
        return found[0] if len(found[0]) == 2 else f"\\U{ord(json.loads(chr(34) + found[0] + chr(34))):08x}"
    except ValueError:
        return found[0]


class _Composer:
    def __init__(self, source: Source, events: Iterator[Any], report: Report) -> None:
        self._source, self._events, self._report = source, events, report
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._deepest = 0
        self._closed_at = 0

    def document(self) -> Any:
        documents: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if value is not None and documents:
                    where = self._span(event)
                    raise Problem(
                        where,
                        "yaml-syntax",
                        "a second document begins here",
                        "a file holds one flow; remove this `---`",
                    )
                documents += [] if value is None else [value]
        return documents[0] if documents else None

    def _span(self, event: Any) -> Span:
        return Span(self._source, event.start_mark.index, event.end_mark.index)

    def _value(self, event: Any, depth: int, is_key: bool = False) -> Any:
        span, size_before, deepest_before = self._span(event), self._size, self._deepest
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "define the anchor first; or, if this is text that begins with `*`, put it in quotes"
                raise Problem(
                    span, "yaml-syntax", f"there is no finished anchor '&{event.anchor}' before this", hint
                )
            value, size, height = self._anchors[str(event.anchor)]
            self._grow(span, size, depth + height)
            return value
        self._deepest = 0
        self._grow(span, _VALUE_WEIGHT + len(getattr(event, "value", "")), depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            hint = (
                "if this is text that begins with `!`, put it in quotes; to negate a condition, write `not`"
            )
            raise Problem(
                span, "needs-quotes", f"YAML reads '{event.tag}' as a tag, and flows have no tags", hint
            )
        if isinstance(event, yaml.ScalarEvent):
            is_bare = not event.style and event.tag is None
            value = (
                None if is_bare and event.value in _NULLS and not is_key else Text(event.value, span, is_bare)
            )
        else:
            value = self._map(depth) if isinstance(event, yaml.MappingStartEvent) else self._list(depth)
            value.span = Span(self._source, span.start, self._closed_at)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _grow(self, span: Span, size: int, depth: int) -> None:
        self._size, self._deepest = self._size + size, max(self._deepest, depth)
        if depth > MAX_NESTING:
            raise _too_deep(span)
        if self._size > MAX_EXPANDED:
            message = (
                f"counting each value and alias in full, the file is larger than {MAX_EXPANDED} characters"
            )
            raise Problem(span, "too-large", message, "split it into sub-flows")

    def _list(self, depth: int) -> Seq:
        items = Seq()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event, depth + 1))
        self._closed_at = self._span(event).end
        return items

    def _map(self, depth: int) -> Map:
        own, merged = Map(), Map()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = (
                self._value(event, depth + 1, is_key=True),
                self._value(next(self._events), depth + 1),
            )
            if not isinstance(key, Text):
                start = max(0, self._span(event).start - 1)
                hint = 'a value that begins with `{{` needs quotes: "{{ path }}"'
                raise Problem(
                    Span(self._source, start, start + 2),
                    "needs-quotes",
                    "YAML reads this as a map inside a key",
                    hint,
                )
            if key == "<<" and key.is_bare:
                for other in value if isinstance(value, Seq) else [value]:
                    if not isinstance(other, Map):
                        raise Problem(key, "yaml-syntax", "`<<` merges only maps", "write `<<: *anchor`")
                    merged.update({name: item for name, item in other.items() if name not in merged})
            elif key in own:
                line = self._source.locate(own.key(key).span.start)[0] + 1
                hint = f"it is already on line {line}; keep one, or begin a new entry with `- `"
                self._report.add(key, "duplicate-key", f"the key '{key}' appears twice", hint)
            else:
                own[key] = value
        self._closed_at = self._span(event).end
        own.update({name: item for name, item in merged.items() if name not in own})
        return own


def _too_deep(where: Span) -> Problem:
    return Problem(where, "too-large", f"this is nested more than {MAX_NESTING} deep", "flatten it")


def _explain(source: Source, error: yaml.MarkedYAMLError) -> Problem:
    problem, context = str(error.problem), str(error.context)
    opened = "quoted scalar" in context or "simple key" in context
    mark = (error.context_mark if opened else None) or error.problem_mark
    offset = min(mark.index if mark else 0, len(source.text.rstrip("\n")))
    number, column = source.locate(offset)
    line, line_start = source.lines[number], source.line_starts[number]
    indent = line[: len(line) - len(line.lstrip())]

    def at(start: int, end: int) -> Span:
        return Span(source, line_start + start, line_start + end)

    if "nesting" in problem:
        return _too_deep(at(column, column + 1))
    if odd := re.search("[\t\xa0\u3000]", indent):
        what = "a tab" if odd[0] == "\t" else "a non-breaking or full-width space"
        return Problem(
            at(*odd.span()),
            "bad-indentation",
            f"this line is indented with {what}",
            "indent with plain spaces",
        )
    if "flow" in context:
        for special in _SPECIAL_IN_BRACES.finditer(line):
            if special.start() <= column <= special.end():
                return Problem(
                    at(*special.span()),
                    "needs-quotes",
                    f"inside {{}} or [], {special[0]} needs quotes",
                    f'write "{special[0]}"',
                )
    # A key without its colon runs on into the next line, which is where YAML notices.
    for row in (number, max(0, number - 1)):
        if colon := re.match(r"[\s-]*\w+(：|:(?![ /]|$))", source.lines[row]):
            where = Span(source, *(source.line_starts[row] + end for end in colon.span(1)))
            what = "is full-width" if colon[1] == "：" else "has no plain space after it"
            return Problem(where, "yaml-syntax", f"this colon {what}", "write `:` and a space")
    if line.startswith("```"):
        return Problem(
            at(0, 3), "yaml-syntax", "this is a Markdown code fence", "remove it, and the one at the end"
        )
    if "flow" in context and line[column : column + 1] in ("[", "{") and "}" in line[column:]:
        message = "inside {} or [], text with brackets in it needs quotes"
        return Problem(
            at(column, column + 1), "needs-quotes", message, "put the whole value in single quotes"
        )
    here = at(column, column + 1)
    if "mapping values are not allowed" in problem and ": " in line[:column]:
        return Problem(
            here, "needs-quotes", "YAML reads this `:` as the end of a key", "put the whole value in quotes"
        )
    if "mapping values are not allowed" in problem or ("block" in context and column <= len(indent)):
        message = "this line does not line up with those around it"
        hint = "keys of one entry begin in the same column; also look for a missing `:` on the line above"
        return Problem(at(len(indent), len(line)), "bad-indentation", message, hint)
    if "block" in context or "alias" in context or "cannot start any token" in problem:
        return Problem(
            here,
            "needs-quotes",
            "YAML cannot read this as part of the value",
            "put the whole value in quotes",
        )
    if "simple key" in context:
        return Problem(
            at(column, len(line)),
            "yaml-syntax",
            "this line is not `key: value`",
            "a key needs `: `, and the text under a `|` is indented further than its key",
        )
    if "flow" in context and error.context_mark:
        start = error.context_mark.index
        hint = f"YAML {problem} on line {number + 1}; close it, or put text that holds brackets in quotes"
        return Problem(
            Span(source, start, start + 1), "yaml-syntax", "this bracket is not closed properly", hint
        )
    return Problem(
        here,
        "yaml-syntax",
        f"YAML {problem} {error.context or ''}".strip(),
        "look for an unclosed quote or a stray character",
    )
