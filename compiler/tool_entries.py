"""Gathering a flow's tools from tools.py, from its caller and from `tool:`, each key with its position."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any

from handrail.compiler.draft import Draft
from handrail.compiler.language.schema import ToolEntry
from handrail.compiler.language.source import Map, Seq, Span, Text
from handrail.compiler.python_files import shown_path
from handrail.compiler.read import read_entry
from handrail.core.errors import InputError
from handrail.core.text import closest
from handrail.tools.builtin import ASK_HUMAN, PROPOSE_MEMORY
from handrail.tools.decorator import Declaration, declarations, default_name, is_langchain_tool
from handrail.tools.tool import logical_name
from handrail.tools.unguarded import unwatched

SOURCES = ("python", "mcp", "flow")
_TOOL_NAME = re.compile(r"\w[\w.-]*(?<!\.)(@[\w.-]+)?|([\w.-]*)\*")
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
DECORATOR_REACH = 2000


@dataclass(frozen=True)
class Declared:
    entry: ToolEntry
    target: Any = None
    """The function or LangChain tool."""
    summarize: Any = None
    parameters: Any = None
    others: tuple[ToolEntry, ...] = ()
    """More entries that match the tool. Their guards hold, whichever entry's other keys have won."""

    def all_of(self, key: str) -> list[Text]:
        values = (getattr(entry, key) for entry in (*self.others, self.entry))
        return list(dict.fromkeys(value for value in values if value is not None))

    def overridden(self, other: "Declared") -> "Declared":
        """`other`'s keys win, and its guards are added. A new source replaces the old one."""
        old, new = self.entry, other.entry
        has_source = other.target is not None or any(new.has(key) for key in SOURCES)
        updates = {name: getattr(new, name) for name in new.model_fields_set}
        entry = old.model_copy(update=(dict.fromkeys(SOURCES) if has_source else {}) | updates)
        entry._node = Map({key: value for key, value in old.node.items() if key not in new.node} | new.node)
        entry._node.span, entry._dropped = new.node.span, old._dropped | new._dropped
        return Declared(
            entry,
            other.target if has_source else self.target,
            other.summarize if other.summarize or new.summarize else self.summarize,
            other.parameters if other.parameters or new.parameters else self.parameters,
            (*self.others, old, *other.others),
        )

    def named(self, name: Text) -> "Declared":
        return replace(self, entry=self.entry.model_copy(update={"name": name}))


def gather(draft: Draft, given: Sequence[Any]) -> dict[str, Declared]:
    found = _unique(draft, _in_tools_file(draft)) | _unique(draft, _given(draft, given))
    entries: dict[str, ToolEntry] = draft.file.by_name(draft.flow.tool, "a tool entry")
    draft.tools.guarded = {logical_name(name) for name in entries}
    overrides = []
    for name, entry in entries.items():
        if any(entry.has(key) for key in SOURCES):
            declared = _with_source(draft, entry)
            found[name] = found[name].overridden(declared) if name in found else declared
        else:
            overrides.append(entry)
    # The more exact an override, the later it comes, so that it wins.
    for entry in sorted(overrides, key=lambda entry: ("*" not in entry.name, "@" in entry.name)):
        _override(draft, found, entry)
    for pattern in (entry for name, entry in entries.items() if "*" in name):
        for full, declared in found.items():
            if fnmatchcase(logical_name(full), pattern.name):
                found[full] = replace(declared, others=(*declared.others, pattern))
    return {name: declared for name, declared in found.items() if _has_legal_name(draft, declared.entry)}


def _unique(draft: Draft, tools: Iterator[Declared]) -> dict[str, Declared]:
    by_entry = {id(declared.entry): declared for declared in tools}
    named = draft.file.by_name([declared.entry for declared in by_entry.values()], "a tool")
    return {name: by_entry[id(entry)] for name, entry in named.items()}


def _in_tools_file(draft: Draft) -> Iterator[Declared]:
    if (path := draft.file.folder / "tools.py").is_file():
        module = draft.file.python.module(path.resolve())
        if module is None:
            draft.file.lose("tool")
        values = map(unwatched, vars(module).values()) if module else ()
        for target in {id(value): value for value in values}.values():
            yield from _decorated(draft, target, declarations(target))


def _given(draft: Draft, given: Sequence[Any]) -> Iterator[Declared]:
    for target in map(unwatched, given):
        if not (callable(target) or is_langchain_tool(target)):
            raise InputError(f"tools= takes functions and LangChain tools, not {type(target).__name__}")
        code = getattr(
            getattr(target, "func", None) or getattr(target, "coroutine", None) or target, "__code__", None
        )
        place = (code.co_filename, code.co_firstlineno) if code else (inspect.getfile(type(target)), 1)
        yield from _decorated(
            draft, target, declarations(target) or [Declaration({"name": default_name(target)}, *place)]
        )


def _decorated(draft: Draft, target: Any, marks: list[Declaration]) -> Iterator[Declared]:
    for mark in marks:
        keys = {name: value for name, value in mark.keys.items() if value is not None}
        summarize = keys.pop("summarize") if callable(keys.get("summarize")) else None
        parameters = keys.pop("parameters") if isinstance(keys.get("parameters"), dict) else None
        node = _located(keys, draft.file.python.line(mark.file, mark.line))
        for name in [key for key in node if key in SOURCES]:
            draft.report.add(
                name, "conflicting-keys", f"@tool takes no '{name}'", "the function under it is the tool"
            )
            del node[name]
        if entry := read_entry(ToolEntry, node, "@tool", draft.report):
            yield Declared(entry, target, summarize, parameters)


def _located(keys: dict[str, Any], line: Span) -> Map:
    """A decorator's keys as if they were YAML, each placed where its text is found in the Python file."""
    source = line.source

    def place(text: str, after: int) -> Span:
        start = source.text.find(text, after, line.start + DECORATOR_REACH)
        return Span(source, start, start + len(text)) if start >= 0 and text else line

    def convert(value: Any, after: int) -> Any:
        if isinstance(value, list | tuple | set | frozenset):
            items = Seq(convert(item, after) for item in value)
            items.span = line
            return items
        text = f"{value.total_seconds():f}" if isinstance(value, timedelta) else str(value)
        return Text(text, place(text, after), is_bare=True)

    node = Map()
    node.span = line
    for name, value in keys.items():
        span = line if name == "name" else place(f"{name}=", line.start)
        key = Text(name, span if span is line else Span(source, span.start, span.end - 1))
        node[key] = convert(value, span.start)
    return node


def _with_source(draft: Draft, entry: ToolEntry) -> Declared:
    for key in [key for key in SOURCES if key in entry.node][1:]:
        draft.report.add(
            entry.node.key(key),
            "conflicting-keys",
            "a tool has one source",
            "keep one of python, mcp and flow",
        )
    target = draft.file.python.find(entry.python) if entry.python else None
    declared = Declared(entry, target)
    # Giving a decorated function another name must not shed its rules.
    marks = sorted(declarations(target), key=lambda mark: mark.keys["name"] != logical_name(entry.name))
    for decorated in _decorated(draft, target, marks[:1]):
        _check_replaced_guards(draft, decorated, entry)
        return decorated.overridden(declared)
    return declared


def _override(draft: Draft, found: dict[str, Declared], entry: ToolEntry) -> None:
    name = entry.name
    matches = [full for full in found if full == name or fnmatchcase(logical_name(full), name)]
    for full in matches:
        draft.tools.guarded.add(logical_name(full))
        _check_replaced_guards(draft, found[full], entry)
        found[full] = found[full].overridden(Declared(entry)).named(found[full].entry.name)
    wildcards = [full for full in found if full.endswith("*") and name.startswith(full[:-1]) and full != name]
    if wildcards and name not in found and "@" not in name:
        wildcard = found[max(wildcards, key=len)]
        if mcp := wildcard.entry.mcp:
            remote = Text(mcp[:-1] + name[len(wildcard.entry.name) - 1 :], mcp.span)
            narrowed = replace(wildcard, entry=wildcard.entry.model_copy(update={"mcp": remote}))
            found[str(name)] = narrowed.overridden(Declared(entry))
    elif not matches:
        if not (entry.lost("?") or draft.file.lacks(name, "tool")):
            hint = (
                f"did you mean '{match}'?"
                if (match := closest(name, found))
                else "add `python:`, `mcp:` or `flow:`"
            )
            where = shown_path(draft.file.folder / "tools.py")
            draft.report.add(
                name, "unknown-tool", f"'{name}' has no source, and is not a tool in {where}", hint
            )
        draft.file.lose("tool", name)


def _check_replaced_guards(draft: Draft, declared: Declared, entry: ToolEntry) -> None:
    """A tool has one of each of these. Whoever writes a pattern may not know that they take one away."""
    own = (*declared.others, declared.entry)[0]
    for key in ("approval", "approver", "once_per"):
        old, new = getattr(own, key), getattr(entry, key)
        is_stricter = key == "approval" and (
            SWITCHES.get(str(old).lower()) is False or SWITCHES.get(str(new).lower())
        )
        if old and entry.has(key) and old != new and not is_stricter:
            where, message = entry.node.key(key), f"this takes the place of the `{key}` that '{own.name}' has"
            if "*" in entry.name:
                draft.report.add(where, "lost-guard", message, "narrow the pattern, or change the tool's own")
            else:
                draft.report.add(where, "replaced-guard", message, "state it in one place")


def _has_legal_name(draft: Draft, entry: ToolEntry) -> bool:
    name = entry.name
    if name in (ASK_HUMAN.name, PROPOSE_MEMORY):
        draft.report.add(name, "bad-name", f"'{name}' is built in", "choose another name")
    elif not _TOOL_NAME.fullmatch(name) or len(name) > 200:
        hint = "use letters, digits, `.`, `_` and `-`, with `@VERSION` or `*` only at the end"
        draft.report.add(name, "bad-name", f"'{name}' cannot be a tool's name", hint)
    else:
        return True
    draft.file.lose("tool", name)
    return False
