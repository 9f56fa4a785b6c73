"""Reading JSON Schemas: following references, and finding what they say of a value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from handrail.core.text import listing

Schema = dict[str, Any]
Problem = tuple[tuple[object, ...], str]
"""The path to a part of a value, and what is wrong with it."""


def inlined(schema: Schema) -> Schema:
    """With its local references written out, for forms. One that loops is cut where it recurs."""
    from langchain_core.utils.json_schema import dereference_refs

    with suppress(KeyError, ValueError):  # it refers to something outside itself
        schema = dereference_refs(schema)
    return {key: value for key, value in schema.items() if key not in ("$defs", "definitions", "$schema")}


def resolve(schema: Any, root: Schema) -> Schema:
    """Follow local references and look through "or null". What cannot be followed is `{}`: anything."""
    for _ in range(20):  # references may form a loop
        if not isinstance(schema, dict):
            return {}
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or []
        options = [option for option in options if option != {"type": "null"}]
        if isinstance(reference := schema.get("$ref"), str):
            schema = _referent(reference, root)
        elif len(options) == 1 and "properties" not in schema:
            schema = options[0]
        elif isinstance(schema.get("type"), list) and len(kinds := set(schema["type"]) - {"null"}) == 1:
            return schema | {"type": kinds.pop()}
        else:
            return schema
    return {}


def _referent(reference: str, root: Schema) -> Any:
    schema: Any = root if reference.startswith("#") else None
    for name in reference.split("/")[1:]:
        schema = schema.get(name) if isinstance(schema, dict) else None
    return schema


def unknown_names(
    value: Any, schemas: list[Any], root: Schema, path: tuple[object, ...] = ()
) -> Iterator[Problem]:
    """At any depth, the names that no schema lists, where none says what to do with other names."""
    if not isinstance(value, dict | list):
        return
    parts = _with_alternatives(schemas, root)
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_names(item, [_of_item(part, index) for part in parts], root, (*path, index))
        return
    known = [name for part in parts for name in part.get("properties", ())]
    is_closed = (known or (not path and "properties" in root)) and not any(map(_takes_any_name, parts))
    for name, item in value.items():
        inner = [each for part in parts for each in _of_field(part, name)]
        if is_closed and not inner:
            yield (*path, name), f"unknown name (known: {listing(dict.fromkeys(known))})"
        yield from unknown_names(item, inner, root, (*path, name))


def _with_alternatives(schemas: list[Any], root: Schema) -> list[Schema]:
    found: dict[int, Schema] = {}
    ahead = list(schemas)
    while ahead:
        if isinstance(schema := ahead.pop(0), dict) and id(schema) not in found:
            found[id(schema)] = schema
            ahead += [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
            ahead += [*map(schema.get, ("then", "else")), *schema.get("dependentSchemas", {}).values()]
            if isinstance(reference := schema.get("$ref"), str):
                ahead.append(_referent(reference, root))
    return list(found.values())


def _takes_any_name(schema: Schema) -> bool:
    if any(schema.get(key, False) is not False for key in ("additionalProperties", "unevaluatedProperties")):
        return True
    options = [each for key in ("anyOf", "oneOf") for each in schema.get(key, ())]
    return "properties" not in schema and any(each in ({}, True, {"type": "object"}) for each in options)


def _of_field(schema: Schema, name: str) -> list[Any]:
    named = [schema["properties"][name]] if name in schema.get("properties", ()) else []
    named += [
        each for pattern, each in schema.get("patternProperties", {}).items() if re.search(pattern, name)
    ]
    return named or ([other] if (other := schema.get("additionalProperties")) else [])


def _of_item(schema: Schema, index: int) -> Any:
    items = schema.get("items")
    leading = items if isinstance(items, list) else schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else items


def lets_in_other_names(schema: Any) -> bool:
    """Whether any object in it has fields and takes others besides."""
    if isinstance(schema, dict) and "properties" in schema and schema.get("additionalProperties"):
        return True
    inner = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return any(map(lets_in_other_names, inner))


def as_parameters(schema: Schema) -> Schema:
    """A tool's arguments, as a model is told of them."""
    return {"type": "object", "properties": {}} | {
        key: value for key, value in schema.items() if key != "$schema"
    }
