"""The output of an agent that declares none: the fields that the rest of the flow reads."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from handrail.compiler.draft import Draft, Use, UseSite
from handrail.compiler.language.conditions import (
    ORDERINGS,
    Comparison,
    Condition,
    Expr,
    Length,
    ListOf,
    Literal,
    children,
)
from handrail.compiler.language.paths import Path
from handrail.compiler.language.schema import AgentEntry
from handrail.compiler.language.templates import Template
from handrail.compiler.types import Types, kind_of
from handrail.core.expressions import Parts
from handrail.tools.schemas import Schema
from handrail.tools.validation import SchemaShape

_SUMMARY = {"type": "string", "description": "The facts that whoever works on this next will need."}
_INHERITED = ("type", "format", "description")


def infer_outputs(draft: Draft) -> None:
    open_agents = {
        name
        for name, node in draft.nodes.items()
        if isinstance(node.entry, AgentEntry) and not node.entry.has("output")
    }
    types, schemas = Types(draft), defaultdict[str, Schema](dict)
    names_read: defaultdict[Parts, dict[str, Path]] = defaultdict(dict)
    hints = [
        (types.without_item(path, use.site), path, hint)
        for use in draft.uses
        for path, hint in _hints(use, types)
    ]
    # A place where any value would do settles a type only if nothing else has.
    for parts, path, hint in sorted(hints, key=lambda found: "weak" in found[2]):
        agent, fields = str(parts[0]), parts[2:]
        if agent in draft.nodes and draft.nodes[agent].for_each:
            fields = fields[1:] if fields and isinstance(fields[0], int) else ()
        if agent in open_agents and parts[1:2] == ("result",) and fields and isinstance(fields[0], str):
            _require(schemas[agent], fields, hint)
            if isinstance(parts[-1], str) and parts[-1] == path.parts[-1]:
                names_read[parts[:-1]].setdefault(parts[-1], path)
    for name in open_agents:
        if schema := schemas.get(name):
            schema["properties"].setdefault("summary", _SUMMARY)
            draft.nodes[name].output = SchemaShape(schema | {"additionalProperties": True})
        draft.nodes[name].answers_in_text = not schema
    for paths in names_read.values():
        _warn_of_typos(draft, paths)


def _require(schema: Schema, fields: Parts, hint: Schema) -> None:
    for field in fields:
        kind = "array" if isinstance(field, int) else "object"
        if isinstance(schema.get("type"), list) or schema.setdefault("type", kind) != kind:
            return  # the type check reports the clash
        if isinstance(field, int):
            schema = schema.setdefault("items", {})
        else:
            if field not in schema.setdefault("properties", {}):
                schema.setdefault("required", []).append(field)
            schema = schema["properties"].setdefault(field, {})
    for key in _INHERITED:
        if key in hint:
            schema.setdefault(key, hint[key])
    if schema.get("type") == "array":
        schema.setdefault("items", hint.get("items", {}))
    if hint.get("examples") and schema.get("type") == "string":
        schema["examples"] = list(dict.fromkeys([*schema.get("examples", ()), *hint["examples"]]))
        schema["description"] = (
            f"For example {' or '.join(map(repr, schema['examples']))}, or another value if that does not apply."
        )
    if hint.get("nullable") and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]


def _hints(use: Use, types: Types) -> Iterator[tuple[Path, Schema]]:
    expression = use.expression
    if isinstance(expression, Condition):
        yield from _condition_hints(expression.root, {"type": "boolean"}, use.site, types)
    elif isinstance(expression, Template) and not (expression.alone and use.expected):
        yield from ((path, {"weak": True}) for path in expression.paths)
    else:
        path = expression if isinstance(expression, Path) else expression.paths[0]
        yield path, _like(use.expected)


def _like(schema: Schema) -> Schema:
    hint = {key: schema[key] for key in _INHERITED if isinstance(schema.get(key), str)}
    return hint | {"examples": [value for value in schema.get("enum", ()) if isinstance(value, str)]}


def _condition_hints(expr: Expr, hint: Schema, site: UseSite, types: Types) -> Iterator[tuple[Path, Schema]]:
    if isinstance(expr, Path):
        yield expr, hint
    elif isinstance(expr, Comparison):
        if expr.operator.endswith("in"):
            members = expr.right.items if isinstance(expr.right, ListOf) else ()
            left, right = _compared_with(members, site, types), {"type": ["array", "string"], "weak": True}
        else:
            left, right = _compared_with([expr.right], site, types), _compared_with([expr.left], site, types)
        if expr.operator in ORDERINGS:
            left, right = ({"type": "number"} | side for side in (left, right))
        yield from _condition_hints(expr.left, left, site, types)
        yield from _condition_hints(expr.right, right, site, types)
    else:
        inner: Schema = (
            {"type": ["array", "string"], "weak": True} if isinstance(expr, Length) else {"type": "boolean"}
        )
        for child in children(expr):
            yield from _condition_hints(child, {} if isinstance(expr, ListOf) else inner, site, types)


def _compared_with(others: Any, site: UseSite, types: Types) -> Schema:
    constants = [other.constant for other in others if isinstance(other, Literal)]
    if constants == [None]:
        return {"nullable": True, "weak": True}
    kinds = [kind_of(types.quietly(other, site)) for other in others]
    examples = [constant for constant in constants if isinstance(constant, str)]
    return {"type": kinds[0], "examples": examples} if kinds and kinds[0] not in (None, "null") else {}


def _warn_of_typos(draft: Draft, paths: dict[str, Path]) -> None:
    """With no declaration a misspelled field is simply required, unless its twin gives it away."""
    seen: dict[str, str] = {}
    for name, path in sorted(paths.items(), key=lambda item: item[1].home.span.start):
        # Two names one slip apart share one of these: the name with one inner letter left out.
        slips = {name, *(name[:i] + name[i + 1 :] for i in range(1, len(name) - 1) if name[i].isalpha())}
        twin = next((seen[slip] for slip in sorted(slips) if slip in seen), None)
        if twin and len(name) > 4 and (len(twin) != len(name) or sorted(twin) == sorted(name)):
            hint = "if they are one field, correct this one; if not, declare the agent's `output`"
            draft.report.add(
                path.span_of(-1), "similar-fields", f"the flow reads both '{twin}' and '{name}' here", hint
            )
        seen |= dict.fromkeys(slips, name)
