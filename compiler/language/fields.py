"""The short notation of `input` and `output`, as JSON Schema."""

from typing import Any

from handrail.compiler.language.source import Map, Seq, Text
from handrail.compiler.report import Report
from handrail.core.text import suggest
from handrail.tools.schemas import Schema

TYPES = ("string", "number", "integer", "boolean", "object", "any")
_USUAL = {"str": "string", "text": "string", "int": "integer", "float": "number", "bool": "boolean",
          "dict": "object", "list": "any[]", "array": "any[]"}  # fmt: skip


def fields_schema(fields: Map, report: Report) -> Schema:
    properties, required = {}, []
    for key, value in fields.items():
        name, schema = key.removesuffix("?"), _type_schema(key, value, report)
        if key.endswith("?") or (isinstance(value, Text) and value.endswith("?")):
            schema = {"anyOf": [schema, {"type": "null"}]} if schema else schema
        else:
            required.append(str(name))
        properties[str(name)] = schema
    return {"type": "object", "properties": properties, "required": required}


def _type_schema(key: Text, value: Any, report: Report) -> Schema:
    if isinstance(value, Map):
        return fields_schema(value, report)
    if isinstance(value, Seq) and len(value) == 1 and isinstance(value[0], Map | Seq):
        return {"type": "array", "items": _type_schema(key, value[0], report)}
    if isinstance(value, Seq) and value and all(isinstance(item, Text) for item in value):
        if len(value) == 1 and value[0] in TYPES:
            report.add(
                value,
                "bad-type",
                f"this is an enum of the one word '{value[0]}'",
                f'for a list, write "{value[0]}[]"',
            )
            return {}
        return _enum(value)
    if not isinstance(value, Text):
        hint = "write a type such as string, a list of allowed values, or a map of fields"
        report.add(key, "bad-type", f"the field '{key}' has no usable type", hint)
        return {}
    name, depth = value.removesuffix("?"), 0
    while name.endswith("[]") and depth < 5:
        name, depth = name[:-2], depth + 1
    if name not in TYPES:
        hint = f"did you mean '{_USUAL[name]}'?" if name in _USUAL else suggest(name, TYPES, "the types are")
        report.add(value, "bad-type", f"'{name}' is not a type", hint)
        return {}
    schema: Schema = {} if name == "any" else {"type": name}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


def _enum(values: Seq) -> Schema:
    typed = [value.typed() for value in values]
    kinds: dict[str, set[type]] = {"boolean": {bool}, "integer": {int}, "number": {int, float}}
    for kind, types in kinds.items():
        if {type(value) for value in typed} <= types:
            return {"type": kind, "enum": typed}
    return {"type": "string", "enum": list(dict.fromkeys(map(str, values)))}
