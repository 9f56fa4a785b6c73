"""The kinds of value that the schema's keys take."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from handrail.compiler.language.source import Map, Text
from handrail.core.durations import seconds_in


def _wrong(expected: str, kind: str = "expected") -> PydanticCustomError:
    return PydanticCustomError(kind, expected)


def _text(value: Any) -> Text:
    if not isinstance(value, Text):
        raise _wrong("text")
    return value


def _duration(value: Any) -> float:
    if not (seconds := isinstance(value, Text) and seconds_in(value)):
        raise _wrong("a duration", "duration")
    return seconds


def _map(value: Any) -> Map:
    if not isinstance(value, Map):
        raise _wrong("a map")
    return value


def _listed(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, Text) else value


def _anything(value: Any) -> Any:
    return value


_STRING = {"type": "string"}
Str = Annotated[Text, PlainValidator(_text), WithJsonSchema(_STRING)]
Scalar = Annotated[Text, PlainValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
Strs = Annotated[
    list[Scalar],
    BeforeValidator(_listed),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": ["string", "number", "boolean"]}}),
]
Duration = Annotated[
    float,
    PlainValidator(_duration),
    WithJsonSchema({"type": ["string", "number"], "examples": ["500ms", "30s", "10m", "24h", "7d"]}),
]
Data = Annotated[Map, PlainValidator(_map), WithJsonSchema({"type": "object"})]
Fields = Annotated[Any, PlainValidator(_anything), WithJsonSchema({"type": ["object", "string"]})]
Count = Annotated[int, Field(ge=1)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]
