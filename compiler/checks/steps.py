"""A step's arguments that do not fit its tool or flow."""

import re
from typing import Any

from handrail.compiler.bind_nodes import step_shape
from handrail.compiler.draft import Draft
from handrail.compiler.language.paths import PATH
from handrail.compiler.language.schema import StepEntry
from handrail.compiler.language.source import Map, Seq, Text
from handrail.compiler.language.templates import constant
from handrail.compiler.report import Where
from handrail.compiler.topology import Topology
from handrail.core.text import listing, suggest
from handrail.tools.schemas import Schema, resolve
from handrail.tools.validation import SchemaShape


def check_step_arguments(draft: Draft, topology: Topology) -> None:
    for node in draft.nodes.values():
        if (
            isinstance(entry := node.entry, StepEntry)
            and not entry.lost("args", "?")
            and (shape := step_shape(draft, node))
        ):
            where = entry.node.key("args") if entry.args is not None else entry.name
            _check_value(
                draft, str(entry.tool or entry.flow), where, entry.args or Map(), shape.schema, shape.schema
            )


def _check_value(draft: Draft, target: str, where: Where, value: Any, schema: Any, root: Schema) -> None:
    written, schema = schema, resolve(schema, root)
    if isinstance(value, Map) and (fields := schema.get("properties")) is not None:
        unknown = [key for key in value if key not in fields and not schema.get("additionalProperties")]
        for key in unknown:
            draft.report.add(
                key, "bad-arguments", f"{target} takes no '{key}'", suggest(key, fields, "it takes")
            )
        missing = [key for key in schema.get("required", ()) if key not in value]
        if len(missing) > len(unknown):
            draft.report.add(
                where, "bad-arguments", f"{target} also needs {listing(missing)}", "add it under `args`"
            )
        for key, item in value.items():
            _check_value(draft, target, key, item, fields.get(key), root)
    elif isinstance(value, Seq) and schema.get("type") == "array":
        for item in value:
            _check_value(draft, target, value, item, schema.get("items"), root)
    elif isinstance(value, Map | Seq):
        if schema.get("type") in (
            "string",
            "number",
            "integer",
            "boolean",
            "array" if isinstance(value, Map) else "object",
        ):
            draft.report.add(
                value, "bad-arguments", f"{target} takes {schema['type']} here", "pass a value of that type"
            )
    elif value and _lacks_braces(draft, value):
        hint = f'write "{{{{ {value.strip("${}")} }}}}"; or, if you mean this very text, put it in quotes'
        draft.report.add(value, "bad-template", f"'{value}' would be passed as text", hint)
    elif value and "{{" in value:
        if schema.get("type") in ("number", "integer", "boolean") and re.sub(r"\{\{.*?\}\}", "", value).strip(
            "-.0123456789"
        ):
            hint = "a value keeps its type only when it stands alone"
            draft.report.add(
                value, "bad-arguments", f"this is text, but {target} takes {schema['type']} here", hint
            )
    elif schema:
        definitions: Schema = {key: root[key] for key in ("$defs", "definitions") if key in root}
        try:
            SchemaShape({"properties": {"value": written}, **definitions}).check(
                {"value": constant(value, schema)}
            )
        except ValueError as mismatch:
            hint = (
                suggest(value or "", map(str, schema["enum"]), "choose from")
                if "enum" in schema
                else "pass a value of that type"
            )
            problem = str(mismatch).removeprefix("value: ")
            draft.report.add(
                where if value is None else value,
                "bad-arguments",
                f"this does not fit {target}: {problem}",
                hint,
            )


def _lacks_braces(draft: Draft, value: Text) -> bool:
    path = value[2:-1] if value.startswith("${") else value if value.is_bare else ""
    root, _, rest = path.partition(".")
    is_node = root in draft.nodes and rest.startswith("result")
    is_root = root in ("input", "item", "user", "calls") and bool(rest)
    return bool(PATH.fullmatch(path)) and (is_node or is_root)
