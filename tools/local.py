"""Python functions as tools."""

import inspect
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Annotated, Any, Self, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, create_model

from handrail.core.errors import ToolError
from handrail.core.identity import ToolContext
from handrail.tools.injection import BadTool, Injected, injected_in
from handrail.tools.schemas import Schema
from handrail.tools.tool import Rules, Tool
from handrail.tools.unguarded import unwatched
from handrail.tools.validation import ModelShape, SchemaShape, Shape, schema_of


@dataclass(frozen=True)
class Function:
    """A tool's own code, and what its signature says."""

    target: Callable[..., Any]
    body: Any
    parameters: list[inspect.Parameter]
    hints: dict[str, Any]
    injected: dict[str, Injected]
    outer_signature: inspect.Signature

    @classmethod
    def of(cls, target: Callable[..., Any]) -> Self:
        target = _without_second_validation(unwatched(target))
        body: Any = target.func if isinstance(target, partial) else target
        body = body if inspect.isroutine(body) else type(body).__call__
        for each in (body, inspect.unwrap(body)):
            if inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each):
                raise BadTool("a tool returns its result; it cannot yield", "return a list")
        hints = get_type_hints(body, include_extras=True)
        fixed = target.keywords if isinstance(target, partial) else {}
        parameters = [p for p in inspect.signature(target).parameters.values() if p.name not in fixed]
        injected = injected_in({p.name: hints.get(p.name) for p in parameters})
        return cls(target, body, parameters, hints, injected, inspect.signature(target, follow_wrapped=False))

    @property
    def is_blocking(self) -> bool:
        return not any(map(inspect.iscoroutinefunction, (self.body, inspect.unwrap(self.body))))

    @property
    def hidden(self) -> frozenset[str]:
        """The names that no call may give."""
        return frozenset(
            [*self.injected, *(self.target.keywords if isinstance(self.target, partial) else ())]
        )

    def call(self, args: tuple[Any, ...], named: dict[str, Any], supplies: dict[Injected, Any]) -> Any:
        named = named | {name: supplies[kind] for name, kind in self.injected.items()}
        try:
            self.outer_signature.bind(*args, **named)
        except TypeError as error:
            raise ToolError(
                f"It was not run, because its function does not take these arguments: {error}."
            ) from None
        result = self.target(*args, **named)
        # A wrapper around a generator has done nothing until that is run.
        return list(result) if isinstance(result, Generator) else result


def _without_second_validation(target: Any) -> Any:
    """pydantic's `validate_call` would validate again what the gate has, and could change it again."""
    if isinstance(target, partial):
        return partial(_without_second_validation(unwatched(target.func)), *target.args, **target.keywords)
    raw: Callable[..., Any] | None = getattr(target, "raw_function", None)
    if raw is None:
        return target
    if hasattr(
        target.__wrapped__, "raw_function"
    ):  # it is under another decorator, which must not be skipped
        raise BadTool("@validate_call would validate its arguments a second time", "remove @validate_call")
    return MethodType(raw, target.__self__) if isinstance(target, MethodType) else raw


def function_tool(full_name: str, source: str, target: Any, rules: Rules, parameters: Schema | None) -> Tool:
    """Raises if the signature cannot be described to a model."""
    function = Function.of(target)
    if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in function.parameters):
        raise TypeError("a tool's arguments are passed by name, so it cannot take positional-only ones")

    def run(args: dict[str, Any], context: ToolContext) -> Any:
        config = config_for(context) if "config" in function.injected.values() else None
        return function.call((), args, {"context": context, "config": config})

    shape = SchemaShape(parameters, hidden=function.hidden) if parameters else _signature_shape(function)
    is_own_doc = not (inspect.isroutine(target) or isinstance(target, partial))
    description = inspect.getdoc(target if is_own_doc else function.body) or ""
    returns = _return_schema(function.hints.get("return", Any))
    return Tool(
        full_name, source, description, shape, rules, run, returns=returns, blocking=function.is_blocking
    )


def config_for(context: ToolContext) -> Any:
    """A RunnableConfig with the run's callbacks, and nothing else of its graph."""
    from langchain_core.runnables import ensure_config

    return {"configurable": {"handrail": context}, "callbacks": ensure_config().get("callbacks")}


def _signature_shape(function: Function) -> Shape:
    parameters = [p for p in function.parameters if p.name not in function.injected]
    # Aliases let an argument have a name that pydantic keeps for itself, such as `schema` or `_id`.
    fields: dict[str, Any] = {
        f"field_{index}": (
            Annotated[function.hints.get(parameter.name, Any), Field(alias=parameter.name)],
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for index, parameter in enumerate(parameters)
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    config = ConfigDict(extra="forbid" if len(fields) == len(parameters) else "allow")
    return ModelShape(create_model("Arguments", __config__=config, **fields), hidden=function.hidden)


def _return_schema(hint: Any) -> Schema | None:
    if hint not in (Any, dict):
        with suppress(Exception):  # only checks use it, and they can do without
            return schema_of(TypeAdapter(hint), mode="serialization")
    return None
