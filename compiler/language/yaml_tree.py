"""From a file's bytes to maps, lists and texts that know their positions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from handrail.compiler.language.source import Map, Seq, Source, Span, Text
from handrail.compiler.language.yaml_errors import MAX_NESTING, explain, too_deep
from handrail.compiler.report import Problem, Report
from handrail.core.errors import InputError

MAX_BYTES = 2_000_000
MAX_EXPANDED = 5 * MAX_BYTES
_VALUE_WEIGHT = 25
_NULLS = ("", "~", "null", "Null", "NULL")
_SURROGATE_PAIR = re.compile(r"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F][0-9a-fA-F]{2}")


def load(path: Path, shown: str) -> Source:
    try:
        with path.open("rb") as file:
            return _decode(shown, file.read(MAX_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read {shown}: {error.strerror}") from None


def _decode(path: str, data: bytes) -> Source:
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
        raise explain(source, error) from None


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
            raise too_deep(span)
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
                line = own.key(key).span.line
                hint = f"it is already on line {line}; keep one, or begin a new entry with `- `"
                self._report.add(key, "duplicate-key", f"the key '{key}' appears twice", hint)
            else:
                own[key] = value
        self._closed_at = self._span(event).end
        own.update({name: item for name, item in merged.items() if name not in own})
        return own
