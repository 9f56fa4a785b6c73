"""The kinds of value that the schema's keys take."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from handrail.compiler.language.source import Map, Text

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)"
LONGEST_DURATION = 3650 * 86400


def _wrong(expected: str, kind: str = "expected") -> PydanticCustomError:
    return PydanticCustomError(kind, expected)


def _text(value: Any) -> Text:
    if not isinstance(value, Text):
        raise _wrong("text")
    return value


def _duration(value: Any) -> float:
    seconds = 0.0
    if isinstance(value, Text) and re.fullmatch(r"\d+(\.\d+)?", value):
        seconds = float(value)
    elif isinstance(value, Text) and re.fullmatch(f"({_AMOUNT} ?)+", value):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, value))
    if not 0 < seconds <= LONGEST_DURATION:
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
