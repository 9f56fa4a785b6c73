"""`{{ path }}`. It inserts a value, and what it inserts is never read as a template again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from handrail.compiler.language.paths import PATH, IsTool, Path, read_path
from handrail.compiler.language.source import Text
from handrail.compiler.report import Report
from handrail.core.expressions import UNKNOWN, Scope, as_text
from handrail.tools.schemas import Schema, resolve
from handrail.tools.validation import Mismatch

# Braces that do not begin like a path, as in JSON, are text.
_PLACEHOLDER = re.compile(r"\\\{\{|\{\{\s*([^\W\d][^{}\n]{0,500})(\}\})?")


@dataclass(frozen=True, eq=False)
class Template:
    pieces: tuple[str | Path, ...]

    @property
    def paths(self) -> list[Path]:
        return [piece for piece in self.pieces if isinstance(piece, Path)]

    @property
    def alone(self) -> Path | None:
        return self.pieces[0] if len(self.pieces) == 1 and isinstance(self.pieces[0], Path) else None

    def value(self, scope: Scope) -> Any:
        if self.alone:
            return self.alone.value(scope)
        return "".join(
            piece if isinstance(piece, str) else as_text(piece.value(scope)) for piece in self.pieces
        )


def parse_template(text: Text, is_tool: IsTool, report: Report) -> Template:
    pieces: list[str | Path] = []
    position = 0
    for found in _PLACEHOLDER.finditer(text):
        pieces.append(text[position : found.start()])
        position, inner = found.end(), (found[1] or "").rstrip()
        if not inner:
            pieces.append("{{")
        elif found[2] and PATH.fullmatch(inner):
            pieces.append(read_path(text, found.start(1), found.start(1) + len(inner), is_tool))
        else:
            message = f"'{inner}' is not a path" if found[2] else "this `{{` is not closed with `}}`"
            hint = "a template only inserts a value, as in {{ input.order_id }}; write \\{{ for plain braces"
            report.add(text.part(*found.span()), "bad-template", message, hint)
            pieces.append(found[0])
    return Template(tuple(piece for piece in [*pieces, text[position:]] if piece != ""))


@dataclass(eq=False)
class Arguments:
    """A step's `args`: maps and lists whose leaves are texts as typed, or templates."""

    tree: Any
    optional: set[Path] = field(default_factory=set)
    """Paths to fields that are declared optional. Only these may be missing, and are then left out."""

    def fill(self, scope: Scope, schema: Schema) -> Any:
        try:
            return self._fill(self.tree, scope, schema, schema)
        except Mismatch as mismatch:
            return mismatch

    def differing(self, scope: Scope, other: Scope) -> tuple[str, ...]:
        def differs(value: Any) -> bool:
            leaves = (leaf for leaf, _ in Arguments(value).leaves({}) if isinstance(leaf, Template))
            return any(path.value(scope) != path.value(other) for leaf in leaves for path in leaf.paths)

        return (
            () if other is scope else tuple(str(name) for name, value in self.tree.items() if differs(value))
        )

    def _fill(self, value: Any, scope: Scope, schema: Any, root: Schema) -> Any:
        schema = resolve(schema, root)
        if isinstance(value, dict):
            fields = schema.get("properties", {})
            return {
                str(name): self._fill(item, scope, fields.get(name), root)
                for name, item in value.items()
                if not (
                    isinstance(item, Template)
                    and item.alone in self.optional
                    and item.value(scope) is UNKNOWN
                )
            }
        if isinstance(value, list):
            return [self._fill(item, scope, schema.get("items"), root) for item in value]
        if isinstance(value, Template):
            if missing := [path for path in value.paths if path.value(scope) is UNKNOWN]:
                raise Mismatch(f"{missing[0]} has no value")
            return value.value(scope)
        return constant(value, schema)

    def leaves(self, schema: Schema) -> Iterator[tuple[Any, Schema]]:
        """Each template and text, with the schema of the place where it stands."""
        stack: list[tuple[Any, Any]] = [(self.tree, schema)]
        while stack:
            value, here = stack.pop()
            here = resolve(here, schema)
            if isinstance(value, dict):
                stack += [(item, here.get("properties", {}).get(name)) for name, item in value.items()]
            elif isinstance(value, list):
                stack += [(item, here.get("items")) for item in value]
            else:
                yield value, here


def constant(value: Text | None, schema: Schema) -> Any:
    if value is None:
        return None
    if schema.get("type") == "boolean" and value.is_bare and value.lower() in ("yes", "no", "on", "off"):
        return value.lower() in ("yes", "on")
    return str(value) if schema.get("type") == "string" else value.typed()


def parse_arguments(tree: Any, is_tool: IsTool, report: Report) -> Arguments:
    def parse(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: parse(item) for name, item in value.items()}
        if isinstance(value, list):
            return [parse(item) for item in value]
        return parse_template(value, is_tool, report) if value and "{{" in value else value

    return Arguments(parse(tree))
