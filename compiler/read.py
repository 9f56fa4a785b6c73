"""The read pass: a tree becomes entries. A wrong key is reported and left out, so checking can go on."""

from typing import Any, TypeVar

from pydantic import ValidationError

from handrail.compiler.language import yaml_tree
from handrail.compiler.language.schema import NESTED, PLURALS, SECTIONS, Entry, FlowEntry
from handrail.compiler.language.source import Map, Seq, Source, Span, Text
from handrail.compiler.report import Problem, Report, Where
from handrail.core import durations
from handrail.core.text import closest, listing, suggest

E = TypeVar("E", bound=Entry)
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a map",
}
# What people who know other tools write.
_SYNONYMS = {
    "prompt": "system", "system_prompt": "system", "instructions": "system", "if": "condition",
    "when": "condition", "source": "from", "target": "to", "name": "flow", "edges": "route",
}  # fmt: skip
_STAND_INS = {"when": "agent_error"}  # so that the rest of the entry can be checked
# Left blank, these would quietly switch a guard off.
_NEVER_BLANK = {"permission", "approver", "undo", "base_url"}
_MAY_BE_EMPTY = {"tools", "guardrails", "args", *SECTIONS, "limits"}


def read(source: Source, report: Report) -> tuple[FlowEntry, dict[str, set[str]]]:
    """The flow, and by section the names of the entries that could not be read."""
    tree = yaml_tree.parse(source, report)
    if not isinstance(tree, Map):
        where = tree.span if tree is not None else Span(source, 0, 0)
        raise Problem(
            where,
            "bad-value",
            "a flow file is a map of keys",
            "begin with `flow: NAME`, then `agent:` or `step:`",
        )
    top, dropped = _known_keys(FlowEntry, _singular(tree, report), "a flow", report)
    sections = {name: (top.key(name), top.pop(name)) for name in SECTIONS if name in top}
    if not isinstance(top.get("flow"), Text):
        report.add(
            Span(source, tree.span.start, tree.span.start + 1),
            "missing-key",
            "the flow has no name",
            "add `flow: NAME`",
        )
        top[Text("flow", tree.span)] = Text("unnamed", tree.span)
    flow = read_entry(FlowEntry, top, "a flow", report)
    assert flow
    flow._dropped |= dropped
    # A list under an unknown key may be any section that is missing.
    has_stray_list = "?" in dropped and any(
        isinstance(tree[key], Seq) for key in tree if PLURALS.get(key, key) not in _keys(FlowEntry)
    )
    lost = {name: {"?"} for name in SECTIONS if has_stray_list and name not in sections}
    for name, (key, value) in sections.items():
        setattr(flow, name, _section(name, key, value, lost, report))
    return flow, lost


def _singular(tree: Map, report: Report) -> Map:
    top = Map()
    top.span = tree.span
    for key, value in tree.items():
        name = PLURALS.get(key, key)
        if name in top:
            report.add(
                key,
                "duplicate-key",
                f"'{name}' and '{name}s' are the same section",
                "put the entries in one list",
            )
            if isinstance(value, Seq) and isinstance(top[Text(name, key.span)], Seq):
                top[Text(name, key.span)] += value
        elif not (key.startswith("x-") or key == "$schema"):  # for anchors and editors
            top[Text(name, key.span)] = value
    return top


def _section(name: str, key: Text, value: Any, lost: dict[str, set[str]], report: Report) -> list[Entry]:
    model, entries = SECTIONS[name], []
    is_one_entry = isinstance(value, Map) and not all(isinstance(item, Map) for item in value.values())
    if not isinstance(value, Seq | None) and not is_one_entry:
        first_key = "name" if "name" in model.model_fields else next(iter(_keys(model)))
        report.add(
            key,
            "bad-value",
            f"'{name}' must be a list of entries",
            f"begin each entry with `- {first_key}: ...`",
        )
        lost[name] = {"?"}
        return []
    for node in [value] if is_one_entry else value or ():
        what = f"{'an' if name in ('agent', 'mcp') else 'a'} {name} entry"
        if not isinstance(node, Map):
            report.add(
                key if node is None else node,
                "bad-value",
                f"{what} must be a map",
                f"its keys: {listing(_keys(model))}",
            )
        elif entry := read_entry(model, node, what, report):
            entries.append(entry)
            continue
        given = node.get("name") if isinstance(node, Map) else node
        lost.setdefault(name, set()).add(given if isinstance(given, Text) else "?")
    return entries


def _keys(model: type[Entry]) -> list[str]:
    return [info.alias or name for name, info in model.model_fields.items()]


def _known_keys(model: type[Entry], node: Map, what: str, report: Report) -> tuple[Map, set[str]]:
    """A misspelled key counts as the one that was meant, so that it causes no second diagnostic."""
    known, kept, dropped = _keys(model), Map(), set()
    kept.span = node.span
    for key, value in node.items():
        name: str | None = key
        if key not in known:
            name = _SYNONYMS[key] if _SYNONYMS.get(key) in known else closest(key, known)
            hint = f"did you mean '{name}'?" if name else f"the keys are: {listing(known)}"
            if value is None and not name:
                hint = "if this is the rest of a text with a comma in it, put that text in quotes"
            report.add(key, "unknown-key", f"{what} has no key '{key}'", hint)
            dropped.add(name or "?")
            if name is None or name in node or value is None:
                continue
        if value is not None and not (value == "" and name in _NEVER_BLANK):
            kept[Text(str(name), key.span)] = value
        elif name not in _MAY_BE_EMPTY:
            report.add(key, "bad-value", f"'{key}' has no value", "give it one, or remove the key")
            dropped.add(key)
    return kept, dropped - kept.keys()


def read_entry(model: type[E], node: Map, what: str, report: Report) -> E | None:
    kept, dropped = _known_keys(model, node, what, report)
    values: dict[str, Any] = dict(kept.items())
    for name in NESTED.keys() & values.keys():
        if isinstance(values[name], Map):
            values[name] = read_entry(NESTED[name], values[name], f"'{name}'", report)
            dropped |= set() if values[name] else {name}
    while True:
        try:
            entry = model.model_validate(values)
        except ValidationError as error:
            issues = error.errors()
        else:
            entry._node, entry._dropped = kept, dropped
            return entry
        for issue in issues:
            name = str(issue["loc"][0])
            if issue["type"] != "missing":
                _report_value(kept, issue, report)
            elif not dropped & {name, "?"}:
                report.add(next(iter(node), node), "missing-key", f"{what} needs '{name}'", f"add `{name}:`")
        if any(issue["type"] == "missing" for issue in issues):
            return None
        for name in {str(issue["loc"][0]) for issue in issues}:
            del values[name]
            values |= {name: _STAND_INS[name]} if name in _STAND_INS else {}
            dropped.add(name)


def _report_value(node: Map, issue: Any, report: Report) -> None:
    name, kind, value = issue["loc"][0], issue["type"], issue["input"]
    where: Where = value if isinstance(value, Text | Map | Seq) else node.key(name)
    kinds: dict[type, str] = {Text: f"'{value}'", Map: "a map", Seq: "a list"}
    shown = kinds.get(type(value), "nothing")
    if kind == "duration":
        report.add(where, "bad-duration", f"{shown} is not a duration", durations.HINT)
    elif kind == "literal_error":
        choices = issue["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        hint = suggest(str(value), choices, "choose from")
        if name == "when":
            report.add(where, "unknown-trigger", f"{shown} is not a trigger", hint)
        else:
            report.add(where, "bad-value", f"{shown} is not a {name}", hint)
    elif kind.startswith(("greater", "less")):
        report.add(
            where, "bad-value", f"{shown} is out of range for '{name}'", issue["msg"].replace("Input", "it")
        )
    else:
        expected = issue["msg"] if kind == "expected" else _EXPECTED.get(kind.partition("_")[0], "a map")
        hint = (
            "text with a `: ` in it needs quotes"
            if expected == "text" and isinstance(value, Map)
            else f"write {expected}"
        )
        report.add(where, "bad-value", f"'{name}' takes {expected} here, not {shown}", hint)
