"""Every path must exist by the time that it is read, and every comparison must make sense."""

from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache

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
from handrail.compiler.report import Problem
from handrail.compiler.topology import Topology
from handrail.compiler.types import STRING, Typed, Types, described, kind_of
from handrail.core.text import suggest
from handrail.tools.schemas import Schema, resolve
from handrail.tools.tool import logical_name
from handrail.tools.validation import TAKES_TEXT


def check_expressions(draft: Draft, topology: Topology) -> None:
    checker = _Checker(draft, topology)
    for use in draft.uses:
        if isinstance(use.expression, Condition):
            checker.truth(use.expression.root, use.site)
        else:
            checker.insertion(use)


class _Checker:
    def __init__(self, draft: Draft, topology: Topology) -> None:
        self._draft, self._topology, self._types, self._add = draft, topology, Types(draft), draft.report.add
        self._holders: defaultdict[str, list[str]] = defaultdict(list)
        for name, node in draft.nodes.items():
            for pattern in node.tools:
                self._holders[logical_name(pattern)].append(name)
        self._callers = cache(self._find_callers)

    def insertion(self, use: Use) -> None:
        expression = use.expression
        assert not isinstance(expression, Condition)
        alone = expression if isinstance(expression, Path) else expression.alone
        for path in use.paths:
            typed = self._path(path, use.site)
            if typed.is_optional and use.arguments:
                use.arguments.optional.add(path)
            given, wanted = kind_of(typed.schema) if alone else "string", kind_of(use.expected)
            if given == "string" and use.expected.get(TAKES_TEXT):
                continue
            if given and wanted and given != wanted and (alone or wanted in ("array", "object")):
                what = f"'{path}' is {described(typed.schema)}" if alone else "this is text"
                hint = "name a list" if use.site.kind == "list" else "pass a value of that type"
                self._add(
                    path.span, "type-mismatch", f"{what}, but {described(use.expected)} is needed here", hint
                )

    def truth(self, expr: Expr, site: UseSite) -> None:
        schema = self._type(expr, site)
        if kind_of(schema) not in (None, "boolean"):
            hint = "compare it with something"
            if isinstance(expr, Literal) and expr.start == 0:
                hint = "remove the extra quotes around the condition"
            self._add(expr.span, "type-mismatch", f"'{expr}' is {described(schema)}, not true or false", hint)

    def _type(self, expr: Expr, site: UseSite) -> Schema:
        if isinstance(expr, Path):
            typed = self._path(expr, site)
            if kind_of(typed.schema) == "array":
                return typed.schema | {"items": resolve(typed.schema.get("items"), typed.root)}
            return typed.schema
        if isinstance(expr, Comparison):
            self._comparison(expr, site)
        elif isinstance(expr, Length):
            if kind_of(inner := self._type(expr.operand, site)) in ("number", "boolean", "null"):
                self._add(
                    expr.span,
                    "type-mismatch",
                    f"'{expr.operand}' is {described(inner)}, which has no length",
                    "remove len()",
                )
        else:
            for child in children(expr):
                (self._type if isinstance(expr, ListOf) else self.truth)(child, site)
        return self._types.quietly(expr, site)

    def _operand(self, expr: Expr, site: UseSite, other: Expr) -> Schema:
        """A lone word beside a path is nearly always text that lacks its quotes."""
        if isinstance(expr, Path) and len(expr.parts) == 1 and not isinstance(other, Literal | ListOf):
            is_left = isinstance(other, Path) and len(other.parts) == 1 and expr.offsets < other.offsets
            if expr.parts[0] not in ("input", "item") and not is_left:
                self._add(
                    expr.span,
                    "unquoted-string",
                    f"'{expr}' is not in quotes, so it is read as a path",
                    f'write "{expr}"',
                )
                return {}
        return self._type(expr, site)

    def _comparison(self, expr: Comparison, site: UseSite) -> None:
        left = self._operand(expr.left, site, expr.right)
        if expr.operator.endswith("in") and isinstance(expr.right, ListOf):
            for item in expr.right.items:
                self._alike(expr.left, left, item, self._operand(item, site, expr.left))
            return
        right = self._operand(expr.right, site, expr.left)
        if expr.operator.endswith("in"):
            kind = kind_of(right)
            if kind in ("number", "boolean", "null") or (
                kind == "string" and not isinstance(expr.left, Literal)
            ):
                hint = '`in` takes a list, or looks for quoted text in a text: "refund" in input'
                self._add(
                    expr.right.span,
                    "type-mismatch",
                    f"'{expr.right}' is {described(right)}, not a list",
                    hint,
                )
            elif kind:
                self._alike(
                    expr.right,
                    right.get("items", {}) if kind == "array" else STRING,
                    expr.left,
                    left,
                    "an item of ",
                )
        elif expr.operator not in ORDERINGS:
            self._alike(expr.left, left, expr.right, right)
        elif unordered := [
            (e, s)
            for e, s in [(expr.left, left), (expr.right, right)]
            if kind_of(s) not in (None, "number", "string")
        ]:
            operand, schema = unordered[0]
            hint = f"write len({operand})" if kind_of(schema) == "array" else "use == or !="
            self._add(
                operand.span, "type-mismatch", f"'{operand}' is {described(schema)}, which has no order", hint
            )
        else:
            self._alike(expr.left, left | {"enum": None}, expr.right, right | {"enum": None})

    def _alike(self, one: Expr, one_type: Schema, other: Expr, other_type: Schema, prefix: str = "") -> None:
        if isinstance(one, Literal) and not isinstance(other, Literal):
            one, one_type, other, other_type = other, other_type, one, one_type
        kinds = {kind_of(one_type), kind_of(other_type)}
        if len(kinds) == 2 and not kinds & {None, "null"}:
            hint = "compare like with like"
            if isinstance(other, Literal) and kinds <= {"string", "number", "boolean"}:
                hint = (
                    "remove the quotes"
                    if isinstance(other.constant, str)
                    else f'to compare with text, write "{other}"'
                )
            message = f"{prefix}'{one}' is {described(one_type)}, but {other} is {described(other_type)}"
            self._add(other.span, "type-mismatch", message, hint)
        elif isinstance(other, Literal) and other.constant is not None:
            values = [one_type["const"]] if "const" in one_type else one_type.get("enum")
            if values and other.constant not in values:
                hint = suggest(str(other.constant), map(str, values), "its values are")
                self._add(other.span, "not-in-enum", f"{prefix}'{one}' is never {other}", hint)

    def _path(self, path: Path, site: UseSite) -> Typed:
        try:
            is_call = path.parts[0] == "calls" and len(path.parts) > 1
            if not is_call or self._draft.tools.knows(str(path.parts[1]), path.span_of(1)):
                typed = self._types.of(path, site)
                self._check_timing(path, site)
                return typed
        except Problem as problem:
            self._add(*problem.details)
        return Typed.of(None)

    def _check_timing(self, path: Path, site: UseSite) -> None:
        draft, root = self._draft, str(path.parts[0])
        readers = [node for node in site.nodes if node in self._topology.rank]
        if not (draft.graph.is_whole and readers):
            return
        place = " or ".join(f"'{reader}'" for reader in readers[:3])
        if root in draft.nodes:
            if root in self._topology.rank and not any(
                self._precedes(root, reader, site, site.kind == "route") for reader in readers
            ):
                hint = "read a node that comes earlier; to read a parallel branch, join it first with `from: [a, b]`"
                raise Problem(
                    path.span_of(0), "not-yet-produced", f"'{root}' has no result yet at {place}", hint
                )
        elif (
            root == "calls"
            and not draft.file.lost.get("calls")
            and not (site.kind == "rule" and draft.file.is_sub_flow)
        ):
            tool = str(path.parts[1])
            for caller in self._callers(tool):
                for reader in readers:
                    # An item's calls are seen only inside that item.
                    if (site.kind == "rule" and caller == reader) or (
                        not draft.nodes[caller].for_each
                        and self._precedes(caller, reader, site, site.kind == "route")
                    ):
                        return
            hint = "give the tool to this node or to an earlier one; calls inside for_each and sub-flows stay there"
            raise Problem(path.span_of(1), "not-yet-produced", f"nothing has called {tool} by {place}", hint)

    def _precedes(self, node: str, reader: str, site: UseSite, sees_own: bool) -> bool:
        if node == reader and sees_own:
            return True
        # What runs only after the reader is from a loop's last round, which conditions do not see.
        is_stale = site.kind in ("route", "rule") and self._topology.only_after(node, reader)
        return self._topology.leads_to(node, reader) and not is_stale

    def _find_callers(self, tool: str) -> list[str]:
        patterns = [pattern for pattern in self._holders if "*" in pattern and fnmatchcase(tool, pattern)]
        return [node for pattern in [tool, *patterns] for node in self._holders.get(pattern, ())]
