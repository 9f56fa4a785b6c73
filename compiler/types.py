"""The type of a path, as JSON Schema. `{}` stands for a type that is not known."""

from contextlib import suppress
from typing import Any, NamedTuple

from handrail.compiler.draft import Draft, UseSite
from handrail.compiler.language.conditions import Expr, Length, ListOf, Literal
from handrail.compiler.language.paths import Path
from handrail.compiler.language.schema import AgentEntry, ReviewEntry
from handrail.compiler.report import Problem
from handrail.core.expressions import Parts
from handrail.core.text import closest, suggest
from handrail.nodes.plan import Agent, Plan, flow_of
from handrail.tools.schemas import Schema, resolve
from handrail.tools.tool import Tool

STRING: Schema = {"type": "string"}
_KINDS = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}


def _record(**fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields)}


USER = _record(
    id=STRING, tenant=STRING, permissions={"type": "array", "items": STRING}, claims={"type": "object"}
)


def kind_of(schema: Schema) -> str | None:
    kind = schema.get("type")
    return "number" if kind == "integer" else kind if isinstance(kind, str) else None


class Typed(NamedTuple):
    schema: Schema
    root: Schema
    """What its references are relative to."""
    is_optional: bool = False

    @classmethod
    def of(cls, schema: Schema | None) -> "Typed":
        return cls(resolve(schema, schema or {}), schema or {})


class Types:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def without_item(self, path: Path, site: UseSite) -> Parts:
        """`item.id`, as the path through the list that the item is from."""
        source = self._list(site) if path.parts[0] == "item" else None
        return (*source.parts, 0, *path.parts[1:]) if source else path.parts

    def _list(self, site: UseSite) -> Path | None:
        is_in_node = site.kind in ("work", "rule") and site.nodes
        return self._draft.nodes[site.nodes[0]].for_each if is_in_node else None

    def quietly(self, expr: Expr, site: UseSite) -> Schema:
        if isinstance(expr, Path):
            with suppress(Problem):
                return self.of(expr, site).schema
            return {}
        if isinstance(expr, Literal):
            return {"type": _KINDS[type(expr.constant)]}
        return {
            "type": "array"
            if isinstance(expr, ListOf)
            else "number"
            if isinstance(expr, Length)
            else "boolean"
        }

    def of(self, path: Path, site: UseSite) -> Typed:
        """Raises a Problem at the first part of the path that cannot exist."""
        typed, used = self._root(path, site)
        for index in range(used, len(path.parts)):
            typed = _descend(typed, path, index)
        return typed

    def _root(self, path: Path, site: UseSite) -> tuple[Typed, int]:
        draft, root = self._draft, str(path.parts[0])
        if site.kind == "rule" and not site.nodes and root not in ("args", "user", "calls"):
            return Typed.of(None), len(
                path.parts
            )  # flows can share a tools.py, and this one does not use the tool
        if root == "input":
            return Typed.of(draft.input.schema if draft.input else STRING), 1
        if root == "user":
            return Typed.of(USER), 1
        if root == "calls":
            return self._call(path)
        if root == "args" and site.kind == "rule":
            return Typed.of(site.args), 1
        if root == "item" and site.kind in ("work", "rule"):
            if source := self._list(site):
                with suppress(Problem):
                    items = self.of(source, UseSite("list", site.nodes))
                    return Typed(resolve(items.schema.get("items"), items.root), items.root), 1
            if any(draft.nodes[node].entry.has("for_each") for node in site.nodes):
                return Typed.of(None), 1
        if root in draft.nodes:
            if path.parts[1:2] != ("result",):
                rest = path.home[path.offsets[0][1] : path.offsets[-1][1]]
                rest = (
                    rest.partition(str(path.parts[1]))[2]
                    if path.parts[1:] and closest(str(path.parts[1]), ["result", "output"])
                    else rest
                )
                raise Problem(
                    path.span_of(min(1, len(path.parts) - 1)),
                    "unknown-field",
                    "a node has only a 'result'",
                    f"write {root}.result{rest}",
                )
            return self._result(root), 2
        if draft.file.lacks(root, "agent", "step", "review"):
            return Typed.of(None), len(path.parts)
        raise self._unknown_root(path, site)

    def _unknown_root(self, path: Path, site: UseSite) -> Problem:
        root, where = str(path.parts[0]), path.span_of(0)
        if root == "args":
            return Problem(
                where, "unknown-name", "only a tool's rules can read 'args'", "write calls.<tool>.args"
            )
        if root == "item":
            return Problem(
                where,
                "unknown-name",
                "there is no 'item' here",
                "it exists inside a node that has `for_each`",
            )
        roots = ["input", "user", "calls", *(["args"] if site.kind == "rule" else []), *self._draft.nodes]
        owners = {"args": site.args, "input": self._draft.input and self._draft.input.schema}
        owners |= {
            f"{node}.result": self._result(node).schema for node in site.nodes if node in self._draft.nodes
        }
        owner = next(
            (name for name, schema in owners.items() if root in (schema or {}).get("properties", ())), None
        )
        hint = (
            f"did you mean '{owner}.{path}'?" if owner else suggest(root, roots, "a path begins with one of")
        )
        return Problem(where, "unknown-name", f"nothing is called '{root}'", hint)

    def _call(self, path: Path) -> tuple[Typed, int]:
        if len(path.parts) < 3 and (len(path.parts) == 1 or self._draft.tools.declares(str(path.parts[1]))):
            raise Problem(
                path.span,
                "unknown-field",
                f"'{path}' is not a value",
                "write calls.<tool>.success, .data, .args or .error",
            )
        tool = self._draft.tools.registry.declared(str(path.parts[1]))
        known = tool if isinstance(tool, Tool) else None
        if path.parts[2:3] == ("args",):
            return Typed.of(known.arguments.schema if known else None), 3
        if path.parts[2:3] == ("data",):
            return Typed.of(_returns(known) if known else None), 3
        return Typed.of(_record(success={"type": "boolean"}, error=STRING, args={}, data={})), 2

    def _result(self, name: str) -> Typed:
        node, entry = self._draft.nodes[name], self._draft.nodes[name].entry
        schema: Schema | None = None
        if isinstance(entry, ReviewEntry):
            decisions = ["approve", "reject", *(["timeout"] if entry.has("timeout") else [])]
            schema = _record(decision={"type": "string", "enum": decisions}, by=STRING, comment={})
        elif isinstance(entry, AgentEntry):
            schema = node.output.schema if node.output else STRING if node.answers_in_text else None
        elif node.flow:
            schema = _output(node.flow)
        elif isinstance(tool := node.tools and self._draft.tools.registry.declared(node.tools[0]), Tool):
            schema = _returns(tool)
        one = Typed.of(schema)
        return Typed({"type": "array", "items": one.schema}, one.root) if entry.has("for_each") else one


def _returns(tool: Tool) -> Schema | None:
    return _output(flow) if (flow := flow_of(tool)) else tool.returns


def _output(flow: Plan) -> Schema | None:
    """Known when the flow is one chain that always ends at the same node."""
    name = flow.start[0] if len(flow.start) == 1 and not flow.fallbacks else None
    for _ in flow.nodes:
        routes = flow.routes.get(name or "")
        if routes:
            name = (
                routes[0].targets[0] if routes[0].condition is None and len(routes[0].targets) == 1 else None
            )
    node: Any = flow.nodes.get(name or "")
    if name in flow.routes:
        return None
    if isinstance(node, Agent):
        return node.output.schema if node.output else STRING
    tool = flow.registry.declared(node.tool) if hasattr(node, "tool") else None
    return _returns(tool) if isinstance(tool, Tool) else None


def _descend(typed: Typed, path: Path, index: int) -> Typed:
    schema, part, owner = typed.schema, path.parts[index], path.upto(index)
    kind, fields = kind_of(schema), schema.get("properties")
    if kind == "array" and isinstance(part, int):
        return Typed(resolve(schema.get("items"), typed.root), typed.root, typed.is_optional)
    if kind not in (None, "object"):
        hint = (
            f"use len({owner}), an index such as {owner}[0], or for_each"
            if kind == "array"
            else f"use {owner} by itself"
        )
        if owner == "input":
            hint = "declare the flow's fields under `input:`"
        raise Problem(
            path.span_of(index),
            "unknown-field",
            f"'{owner}' is {described(schema)}, so it has no '{part}'",
            hint,
        )
    if fields is not None and str(part) in fields:
        is_optional = typed.is_optional or str(part) not in schema.get("required", ())
        return Typed(resolve(fields[str(part)], typed.root), typed.root, is_optional)
    if fields is not None and not schema.get("additionalProperties"):
        hint = suggest(str(part), fields, "its fields are")
        if owner == "user" and not closest(str(part), fields):
            hint = f"for a claim, write user.claims.{part}; {hint}"
        raise Problem(path.span_of(index), "unknown-field", f"'{owner}' has no field '{part}'", hint)
    return Typed(resolve(schema.get("additionalProperties"), typed.root), typed.root)


def described(schema: Schema) -> str:
    names = {
        "string": "text",
        "number": "a number",
        "boolean": "true or false",
        "array": "a list",
        "object": "a map",
    }
    return names.get(str(kind_of(schema)), "null")
