"""Validation of inputs, results and tool arguments, by JSON Schema or by pydantic."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from handrail.core.data import from_json, plain
from handrail.core.text import listing, shorten

Schema = dict[str, Any]
MOST_PROBLEMS = 5
MOST_DIGITS = 100
TAKES_TEXT = "x-takes-text"
_NOT_TEXT = {"number", "integer", "boolean", "object", "array", "null"}
_OPEN_ENDED = {
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
    "if",
}


class Mismatch(ValueError):
    """A value does not fit. The message is one clause that a model or a person can act on."""

    @classmethod
    def of(cls, problems: Iterable[tuple[Iterable[object], str]]) -> "Mismatch":
        clauses = [
            shorten(f"{place}: {problem}" if (place := ".".join(map(str, path))) else problem)
            for path, problem in problems
        ]
        return cls("; ".join(clauses[:MOST_PROBLEMS]))


class Checked(NamedTuple):
    plain: Any
    """With defaults filled in. This is what rules, people and the ledger see."""
    native: Any
    """What the tool is given."""


class Shape(Protocol):
    @property
    def schema(self) -> Schema: ...

    def check(self, value: Any) -> Checked: ...


class _LeanSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        bounds = {key: float(schema[key]) for key in ("le", "ge", "lt", "gt") if key in schema}
        return self.float_schema({"type": "float", **bounds})  # type: ignore[typeddict-item]


class _CheckingSchema(_LeanSchema):
    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        return super().decimal_schema(schema) | {TAKES_TEXT: True}


def schema_of(adapter: Any, **options: Any) -> Schema:
    schema: Schema = adapter.json_schema(schema_generator=_LeanSchema, **options)
    return schema


class ModelShape:
    """A pydantic model. `native` maps each field's outside name to its converted value."""

    def __init__(self, model: type[BaseModel]) -> None:
        self._model = model
        self._names = {name: field.alias or name for name, field in model.model_fields.items()}
        self.schema = model.model_json_schema(schema_generator=_LeanSchema)
        self.schema.pop("title", None)

    @cached_property
    def checking_schema(self) -> Schema:
        """It marks each Decimal, which also takes text. Models are sent `schema`, in standard keywords."""
        return self._model.model_json_schema(schema_generator=_CheckingSchema)

    def check(self, value: Any) -> Checked:
        try:
            checked = self._model.model_validate(value)
            native = {self._names.get(name, name): item for name, item in checked}
            if problems := list(_misread(value, native, ())):
                raise Mismatch.of(problems)
            return Checked(plain(native, exact=True), native)
        except ValidationError as error:
            # Only now, since pydantic itself reads "12.50" as a Decimal without passing through a float.
            if (decoded := _conform(value, self.schema, self.schema)) != value:
                return self.check(decoded)
            raise Mismatch.of((issue["loc"], self._explain(issue)) for issue in error.errors()) from None
        except ValueError as error:
            raise Mismatch(str(error)) from None

    def _explain(self, issue: Any) -> str:
        if issue["type"] == "extra_forbidden" and len(issue["loc"]) == 1:
            return f"unknown name (known: {listing(self._names.values())})"
        return str(issue["msg"][0].lower() + issue["msg"][1:])


def _misread(given: Any, read: Any, path: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], str]]:
    """pydantic reads `true` as 1, and takes a Decimal of a million digits. Neither is an amount."""
    if isinstance(read, BaseModel):
        read = read.model_dump(by_alias=True)
    if isinstance(given, dict) and isinstance(read, dict):
        for name in given.keys() & read.keys():
            yield from _misread(given[name], read[name], (*path, name))
    elif isinstance(given, list) and isinstance(read, list | tuple):
        for index, (item, read_item) in enumerate(zip(given, read, strict=False)):
            yield from _misread(item, read_item, (*path, index))
    elif type(given) is bool and type(read) in (int, float, Decimal):
        yield path, "input should be a number, not true or false"
    elif isinstance(read, Decimal) and abs(read.adjusted()) > MOST_DIGITS:
        yield path, "the number has too many digits"


class SchemaShape:
    """A JSON Schema. Names that it does not list are refused, unless it says what to do with them."""

    def __init__(self, schema: Schema, drop_unknown: bool = False) -> None:
        self.schema, self._drop_unknown = schema, drop_unknown
        self._closed = "properties" in schema and not _OPEN_ENDED & schema.keys()

    @cached_property
    def _validator(self) -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        # An empty registry: a `$ref` to a URL is never fetched.
        return validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())

    def check(self, value: Any) -> Checked:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        if self._closed and isinstance(value, dict):
            known = self.schema["properties"]
            if not self._drop_unknown and (unknown := [name for name in value if name not in known]):
                raise Mismatch.of(([name], f"unknown name (known: {listing(known)})") for name in unknown)
            value = {name: item for name, item in value.items() if name in known}
        value = _conform(value, self.schema, self.schema)
        try:
            errors = [best_match([error]) for error in self._validator.iter_errors(value)]
        except Unresolvable as error:
            raise Mismatch(f"its schema refers to '{error.ref}', which is not part of it") from None
        if errors:
            raise Mismatch.of((error.absolute_path, error.message) for error in errors)
        return Checked(_conform(value, self.schema, self.schema, defaults=True), value)


def _conform(value: Any, schema: Any, root: Schema, defaults: bool = False) -> Any:
    """Decode text such as "12" or "[1]" where no text will do, and optionally fill in defaults."""
    schema = resolve(schema, root)
    if isinstance(value, str) and (kinds := _kinds(schema, root)) and kinds <= _NOT_TEXT:
        with suppress(ValueError):
            decoded = from_json(value)
            value = value if decoded is None or isinstance(decoded, str) else decoded
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        value = {name: _conform(item, fields.get(name), root, defaults) for name, item in value.items()}
        for name, field in fields.items() if defaults else ():
            if name not in value and isinstance(field, dict) and "default" in field:
                value[name] = field["default"]
    elif isinstance(value, list):
        value = [_conform(item, schema.get("items"), root, defaults) for item in value]
    return value


def _kinds(schema: Schema, root: Schema) -> set[str | None]:
    options = [resolve(each, root) for each in schema.get("anyOf") or schema.get("oneOf") or ()] or [schema]
    named = (option.get("type") for option in options)
    return {kind for kinds in named for kind in (kinds if isinstance(kinds, list) else [kinds])}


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
            schema = root if reference.startswith("#") else None
            for name in reference.split("/")[1:]:
                schema = schema.get(name) if isinstance(schema, dict) else None
        elif len(options) == 1 and "properties" not in schema:
            schema = options[0]
        elif isinstance(schema.get("type"), list) and len(kinds := set(schema["type"]) - {"null"}) == 1:
            return schema | {"type": kinds.pop()}
        else:
            return schema
    return {}
