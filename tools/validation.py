"""Validation of inputs, results and tool arguments, by JSON Schema or by pydantic."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from handrail.core.data import from_json, number_or_text, plain
from handrail.core.errors import ToolError
from handrail.core.text import shorten
from handrail.tools.schemas import Problem, Schema, lets_in_other_names, resolve, unknown_names

log = logging.getLogger("handrail")
MAX_PROBLEMS = 5
MAX_DIGITS = 100
TAKES_TEXT = "x-takes-text"
_NOT_TEXT = {"number", "integer", "boolean", "object", "array", "null"}


class Mismatch(ValueError):
    """A value does not fit. The message is one clause that a model or a person can act on."""

    @classmethod
    def of(cls, problems: Iterable[tuple[Iterable[object], str]]) -> "Mismatch":
        clauses = [
            shorten(f"{place}: {problem}" if (place := ".".join(map(str, path))) else problem)
            for path, problem in problems
        ]
        return cls("; ".join(clauses[:MAX_PROBLEMS]))


class Checked(NamedTuple):
    plain: Any
    """With defaults filled in. This is what rules, people and the ledger see."""
    native: Any
    """What the tool is given."""
    intended: Any = None
    """`plain` without the defaults that were made up for this call, such as ids and times, if there are any."""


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
    """A pydantic model. `native` maps each field's outside name to its converted value.

    An unknown name is refused at any depth, unless its model allows extras. So is a `hidden` one.
    """

    def __init__(
        self, model: type[BaseModel], drop_unknown: bool = False, hidden: Iterable[str] = ()
    ) -> None:
        self._model, self._drop_unknown, self._hidden = model, drop_unknown, frozenset(hidden)
        self._names = {name: field.alias or name for name, field in model.model_fields.items()}
        self.schema = model.model_json_schema(schema_generator=_LeanSchema)
        self.schema.pop("title", None)
        self._generates = _has_factory(model.__pydantic_core_schema__)
        # pydantic's own switch is exact, also inside unions, but it overrides a model that allows extras.
        self._forbids = not (drop_unknown or lets_in_other_names(self.schema))

    @cached_property
    def checking_schema(self) -> Schema:
        """It marks each Decimal, which also takes text. Models are sent `schema`, in standard keywords."""
        return self._model.model_json_schema(schema_generator=_CheckingSchema)

    def check(self, value: Any) -> Checked:
        _refuse_hidden(value, self._hidden)
        if not (self._forbids or self._drop_unknown):
            _refuse(unknown_names(value, [self.schema], self.schema))
        try:
            # A copy, since a validator may change what it is given.
            checked = self._model.model_validate(plain(value), extra="forbid" if self._forbids else None)
            native = {
                self._names.get(name, name): list(item) if isinstance(item, Iterator) else item
                for name, item in checked
                if name not in self._hidden
            }
            _refuse(_misread(value, native, ()))
            data = plain(native, exact=True)
            return Checked(data, native, _without_generated(checked, data) if self._generates else None)
        except ValidationError as error:
            # Only now, since pydantic itself reads "12.50" as a Decimal without passing through a float.
            if (decoded := _conform(value, self.schema, self.schema)) != value:
                return self.check(decoded)
            unknown = dict(unknown_names(value, [self.schema], self.schema))
            raise Mismatch.of(
                (issue["loc"], unknown.get(issue["loc"]) or issue["msg"][0].lower() + issue["msg"][1:])
                for issue in error.errors()
            ) from None
        except (ValueError, ToolError) as error:
            raise Mismatch(str(error)) from None
        except Exception as error:
            log.error("a validator of %s raised an exception", self._model.__name__, exc_info=error)
            raise Mismatch(f"a validator raised an unexpected {type(error).__name__}") from None


def _has_factory(schema: Any) -> bool:
    if isinstance(schema, dict):
        return "default_factory" in schema or any(map(_has_factory, schema.values()))
    return isinstance(schema, list) and any(map(_has_factory, schema))


def _without_generated(read: Any, data: Any) -> Any:
    """Or a call that is repeated would get a new id by default, and never be equal to the first."""
    if isinstance(read, BaseModel) and isinstance(data, dict):
        data = dict(data)
        for name, field in type(read).model_fields.items():
            if (key := field.alias or name) in data:
                if field.default_factory and name not in read.model_fields_set and data[key]:
                    del data[key]
                else:
                    data[key] = _without_generated(getattr(read, name), data[key])
    elif isinstance(read, list | tuple) and isinstance(data, list):
        data = list(map(_without_generated, read, data))
    return data


def _refuse(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise Mismatch.of(found)


def _refuse_hidden(value: Any, hidden: frozenset[str]) -> None:
    if hidden and isinstance(value, dict):
        _refuse(((name,), "unknown name") for name in value if name in hidden)


def _misread(given: Any, read: Any, path: tuple[object, ...]) -> Iterator[Problem]:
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
    elif type(read) is float and type(given) in (int, str) and _is_rounded(given, read):
        yield path, "the number has more digits than this field holds; round it"
    elif isinstance(read, Decimal) and abs(read.adjusted()) > MAX_DIGITS:
        yield path, "the number has too many digits"


def _is_rounded(given: int | str, read: float) -> bool:
    with suppress(ValueError, ArithmeticError):
        return (
            float(given) == read
            and isinstance(number_or_text(str(given).strip()), str)
            and Decimal(given) != read
        )
    return False


class SchemaShape:
    """A JSON Schema. Names that it does not list are refused, unless it says what to do with them."""

    def __init__(self, schema: Schema, drop_unknown: bool = False, hidden: Iterable[str] = ()) -> None:
        self.schema, self._drop_unknown, self._hidden = schema, drop_unknown, frozenset(hidden)
        if not self._hidden.isdisjoint(fields := schema.get("properties", {})):
            self.schema = schema | {
                "properties": {name: field for name, field in fields.items() if name not in self._hidden},
                "required": [name for name in schema.get("required", ()) if name not in self._hidden],
            }

    @cached_property
    def _validator(self) -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        # An empty registry: a `$ref` to a URL is never fetched.
        return validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())

    def check(self, value: Any) -> Checked:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        _refuse_hidden(value, self._hidden)
        value = _conform(value, self.schema, self.schema)
        if not self._drop_unknown:
            _refuse(unknown_names(value, [self.schema], self.schema))
        elif isinstance(value, dict):
            value = {name: item for name, item in value.items() if name in self.schema["properties"]}
        try:
            errors = [best_match([error]) for error in self._validator.iter_errors(value)]
        except Unresolvable as error:
            raise Mismatch(f"its schema refers to '{error.ref}', which is not part of it") from None
        if errors:
            raise Mismatch.of((error.absolute_path, error.message) for error in errors)
        # The tool is given the defaults that the rules see, since its own may differ. A null that the
        # schema does not allow only says that the argument is optional.
        native = _conform(value, self.schema, self.schema, self._default_fits)
        seen = _conform(native, self.schema, self.schema, lambda field: field["default"] is None)
        return Checked(seen, native)

    def _default_fits(self, field: Schema) -> bool:
        from referencing.exceptions import Unresolvable

        with suppress(Unresolvable):
            return bool(self._validator.evolve(schema=field).is_valid(field["default"]))
        return False


def _conform(value: Any, schema: Any, root: Schema, defaults: Callable[[Schema], bool] | None = None) -> Any:
    """Decode text such as "12" or "[1]" where no text will do, and fill in the defaults that are chosen."""
    schema = resolve(schema, root)
    if isinstance(value, str) and (kinds := _kinds(schema, root)) and kinds <= _NOT_TEXT:
        with suppress(ValueError):
            decoded = from_json(value)
            value = value if decoded is None or isinstance(decoded, str) else decoded
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        value = {name: _conform(item, fields.get(name), root, defaults) for name, item in value.items()}
        for name, field in fields.items():
            if (
                defaults
                and name not in value
                and isinstance(field, dict)
                and "default" in field
                and defaults(field)
            ):
                value[name] = plain(field["default"])
    elif isinstance(value, list):
        value = [_conform(item, schema.get("items"), root, defaults) for item in value]
    return value


def _kinds(schema: Schema, root: Schema) -> set[str | None]:
    options = [resolve(each, root) for each in schema.get("anyOf") or schema.get("oneOf") or ()] or [schema]
    named = (option.get("type") for option in options)
    return {kind for kinds in named for kind in (kinds if isinstance(kinds, list) else [kinds])}
