"""Plain data: what state, arguments and results are made of."""

import dataclasses
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import MAX_PREC, Context, Decimal
from enum import Enum
from functools import partial
from hashlib import blake2b
from typing import Any, NoReturn

import orjson

from handrail.core.errors import StorageError
from handrail.core.text import printable, shorten

MAX_DEPTH = 100
_ONLY_JSONS_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_EXACT = Context(prec=MAX_PREC)

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_to_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if fields.setdefault(name, value) != value:
            raise ValueError(f"'{name}' appears twice")
    return fields


class TooManyDigits(ValueError):
    pass


def number_or_text(written: str) -> float | str:
    """Text if a float would round it. Some programs print every float in 17 digits, and mean that float."""
    number = float(written)
    if number and math.isfinite(number):
        fits = Decimal(written) in (Decimal(repr(number)), Decimal(f"{number:.17g}"))
    else:
        fits = bool(number) or not written.lower().partition("e")[0].strip("-0.")
    return number if fits else written


def _refuse_rounding(written: str) -> float:
    if isinstance(number := number_or_text(written), str):
        raise TooManyDigits(
            f"{shorten(written, 60)} has more digits than a JSON number holds; "
            "round it, or for a field that takes text or a Decimal, put it in quotes"
        )
    return number


_decoder = partial(json.JSONDecoder, parse_constant=_refuse_constant, object_pairs_hook=_refuse_repeats)
JSON_DECODER = _decoder(parse_float=_refuse_rounding)
RESULT_DECODER = _decoder(parse_float=number_or_text)
"""For what cannot be sent back to be corrected."""


def from_json(text: str, decoder: json.JSONDecoder = JSON_DECODER) -> Any:
    """Read JSON from outside. Raises ValueError, also for NaN, `TooManyDigits` and nesting past `MAX_DEPTH`."""
    try:
        return plain(decoder.decode(text), exact=True)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None


def pack(value: Any) -> bytes:
    """Bytes for a BLOB column, which unlike text holds NUL and lone surrogates in every database."""
    return _encode(value, "surrogatepass")


def to_utf8(value: Any) -> bytes:
    """JSON for other programs, most of which cannot hold a lone surrogate. It becomes a question mark."""
    return _encode(value, "replace")


def _encode(value: Any, surrogates: str) -> bytes:
    try:
        return orjson.dumps(value, option=_ONLY_JSONS_TYPES)
    except TypeError:  # orjson is ten times as fast, but takes no lone surrogate and no integer past 64 bits
        return to_json(value).encode("utf-8", surrogates)


def encodable(value: Any) -> Any:
    return json.loads(to_utf8(value))


def unpack(blob: bytes | None) -> Any:
    try:
        return None if blob is None else json.loads(blob)
    except (ValueError, TypeError) as error:
        raise _damaged("a value") from error


@contextmanager
def decoding(what: str) -> Iterator[None]:
    """Around the reading of one stored row, to name it if it is damaged."""
    try:
        yield
    except (StorageError, ValueError, TypeError, LookupError, AttributeError, zlib.error) as error:
        raise _damaged(what) from error


def _damaged(what: str) -> StorageError:
    return StorageError(
        f"{printable(what)} is damaged in the database; restore it from a backup", is_damage=True
    )


def preview(value: Any) -> str:
    return shorten(value if isinstance(value, str) else to_json(value))


def digest(*values: Any) -> str:
    """Equal for equal plain data, whatever the key order, and for 199 and 199.0."""
    return blake2b(_to_sorted_json(_whole_numbers(values)).encode(), digest_size=12).hexdigest()


def canonical(value: Any) -> str:
    """Readable JSON that is equal wherever `digest` is."""
    return json.dumps(_whole_numbers(value), ensure_ascii=False, sort_keys=True)


def _whole_numbers(value: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def plain(value: Any, *, exact: bool = False, depth: int = 0) -> Any:
    """A copy made of JSON's types.

    `exact` is for arguments, which rules, people and the ledger must see as they are: nothing is masked or
    left out, times are in UTC, and NaN or infinity is a ValueError.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, float | Decimal):
        return _number(value, exact)
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item, exact=exact, depth=depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, exact=exact, depth=depth + 1) for item in value]
    return plain(_unmasked(value) if exact else _simpler(value), exact=exact, depth=depth + 1)


def _unmasked(value: Any) -> Any:
    from pydantic import BaseModel, RootModel

    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if isinstance(value, RootModel):
        return value.root
    if isinstance(value, BaseModel):
        aliases = {name: field.alias for name, field in type(value).model_fields.items()}
        return {aliases.get(name) or name: item for name, item in value}
    return _simpler(value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value)


def _number(value: float | Decimal, finite: bool) -> int | float | str:
    if not math.isfinite(value):
        if finite:
            raise ValueError(f"{value} is not a finite number")
        return str(value)
    if isinstance(value, float):
        return float(value)
    if value == value.to_integral_value():
        return int(value)
    # Money stays a number for rules and models, unless a float would lose one of its digits.
    return float(value) if Decimal(repr(float(value))) == value else str(value.normalize(_EXACT))


def _simpler(value: Any) -> Any:
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)
