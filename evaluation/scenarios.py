"""The keys of a scenario file, which `test`, `replay` and `eval` share."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from handrail.core.identity import Identity
from handrail.core.runs import Status
from handrail.core.text import listing
from handrail.models.wire import MAX_TOKENS

REAL = "real"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _has_no_blanks(cls, given: Any) -> Any:
        """A key that was left blank would switch its check off."""
        if not isinstance(given, dict):
            raise ValueError(
                f"write a map, with {listing(info.alias or n for n, info in cls.model_fields.items())}"
            )
        for key, value in given.items():
            if value is None and key not in ("data", "output", "value"):
                raise ValueError(f"'{key}' is blank; give it a value, or [] for none")
        return given


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _named_call(value: Any) -> Any:
    """`order.lookup`, or `{order.lookup: {order_id: A}}`."""
    if isinstance(value, str):
        return {value: None}
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError("write a tool's name, or {name: arguments}")
    return value


Count = Annotated[int, Field(ge=0, lt=MAX_TOKENS)]
OneOrMore = BeforeValidator(_as_list)
Calls = Annotated[list[Annotated[dict[str, dict[str, Any] | None], BeforeValidator(_named_call)]], OneOrMore]


class Turn(_Strict):
    """One reply of a model. Arguments given as text are sent as they are."""

    calls: Annotated[list[Annotated[dict[str, Any], BeforeValidator(_named_call)]], OneOrMore] = []
    result: Any = None
    say: str | None = None
    refuse: str | None = None
    fail: str | None = None
    fallback: str | None = None
    cut_off: bool = False
    tokens: tuple[Count, Count] | None = None

    @model_validator(mode="after")
    def _is_one_reply(self) -> Self:
        given = self.model_fields_set & {"calls", "result", "say", "refuse", "fail"}
        if not given or (given & {"refuse", "fail"} and len(given) > 1):
            raise ValueError("a turn has calls, result or say; or else refuse, or fail")
        return self


class Stub(_Strict):
    args: dict[str, Any] = {}
    data: Any = None
    error: str | None = None
    crash: bool = False

    @model_validator(mode="after")
    def _is_one_outcome(self) -> Self:
        if len(self.model_fields_set - {"args"}) > 1:
            raise ValueError("give one of data, error and crash")
        return self


class Answer(_Strict):
    decision: Literal["approve", "edit", "reject", "done", "retry", "abort", "answer", "expire", "resume"]
    value: Any = None
    by: str = "a colleague"
    about: str | None = Field(None, alias="for")
    args: dict[str, Any] = {}


class Expected(_Strict):
    status: Status = Status.COMPLETED
    path: Annotated[list[str], OneOrMore] | None = None
    calls: Calls | None = None
    refused: Calls | None = None
    asked: Annotated[list[str], OneOrMore] | None = None
    output: Any = None
    error: str | None = None


def _stubs(value: Any) -> Any:
    if isinstance(value, str) and value != REAL:
        raise ValueError("write real, or {data: ...}, {error: ...} or {crash: true}")
    return None if value == REAL else _as_list(value)


class Scenario(_Strict):
    name: str
    input: Any
    cue: str | None = None
    tenant: str | None = None
    user: str | None = None
    permissions: Annotated[list[str], OneOrMore] = []
    claims: dict[str, Any] = {}
    already: Calls = []
    model: dict[str, Annotated[list[Turn], OneOrMore]] = {}
    tools: dict[str, Annotated[list[Stub] | None, BeforeValidator(_stubs)]] = {}
    """None stands for `real`."""
    people: Annotated[
        list[Annotated[Answer, BeforeValidator(lambda v: {"decision": v} if isinstance(v, str) else v)]],
        OneOrMore,
    ] = []
    expect: Expected = Expected()

    @property
    def identity(self) -> Identity:
        return Identity.of(self.tenant, self.user, self.permissions, self.claims)


def fits(expected: Any, found: Any) -> bool:
    """A map needs only the keys that are expected of it."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return all(key in found and fits(item, found[key]) for key, item in expected.items())
    if isinstance(expected, list) and isinstance(found, list):
        return len(expected) == len(found) and all(map(fits, expected, found))
    return bool(expected == found) and isinstance(expected, bool) == isinstance(found, bool)
