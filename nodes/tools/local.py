"""Python functions and LangChain tools as tools."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, create_model

from handrail.core.errors import ToolError
from handrail.core.identity import ToolContext
from handrail.core.threads import in_thread
from handrail.nodes.shapes import ModelShape, Schema, SchemaShape, Shape, schema_of
from handrail.nodes.tools.tool import Rules, Tool


def is_langchain_tool(target: object) -> bool:
    """Told by its class's name, so that checking a flow need not import LangChain."""
    return any(
        base.__name__ == "BaseTool" and "langchain" in base.__module__ for base in type(target).__mro__
    )


def local_tool(full_name: str, source: str, target: Any, rules: Rules, parameters: Schema | None) -> Tool:
    """Raises if the signature cannot be described to a model."""
    build = _from_langchain if is_langchain_tool(target) else _from_function
    return build(full_name, source, target, rules, SchemaShape(parameters) if parameters else None)


def _from_function(
    full_name: str, source: str, function: Callable[..., Any], rules: Rules, shape: Shape | None
) -> Tool:
    body = function.func if isinstance(function, partial) else function
    body = body if inspect.isroutine(body) else type(body).__call__
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise TypeError("a tool returns its result; it cannot yield")
    hints = get_type_hints(body, include_extras=True)
    fixed = function.keywords if isinstance(function, partial) else {}
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
        raise TypeError("a tool's arguments are passed by name, so it cannot take positional-only ones")
    contexts = [p.name for p in parameters if _is_context(p.name, hints.get(p.name))]
    blocking = not any(map(inspect.iscoroutinefunction, (body, inspect.unwrap(body))))

    async def run(args: dict[str, Any], context: ToolContext) -> Any:
        call = partial(function, **args | dict.fromkeys(contexts, context))
        result = await in_thread(call) if blocking else call()
        # A plain wrapper around an async function has done nothing until its result is awaited.
        return await result if inspect.isawaitable(result) else result

    shape = shape or _signature_shape([p for p in parameters if p.name not in contexts], hints)
    description = inspect.getdoc(body if inspect.isroutine(function) or fixed else function) or ""
    returns = _return_schema(hints.get("return", Any))
    return Tool(full_name, source, description, shape, rules, run, returns=returns, blocking=blocking)


def _is_context(name: str, hint: Any) -> bool:
    return ToolContext in (hint, *get_args(hint)) or (hint is None and name == "ctx")


def _signature_shape(parameters: list[inspect.Parameter], hints: dict[str, Any]) -> Shape:
    # Aliases let an argument have a name that pydantic keeps for itself, such as `schema` or `_id`.
    fields: dict[str, Any] = {
        f"field_{index}": (
            Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)],
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for index, parameter in enumerate(parameters)
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    config = ConfigDict(extra="forbid" if len(fields) == len(parameters) else "allow")
    return ModelShape(create_model("Arguments", __config__=config, **fields))


def _return_schema(hint: Any) -> Schema | None:
    if hint not in (Any, dict):
        with suppress(Exception):  # only checks use it, and they can do without
            return schema_of(TypeAdapter(hint), mode="serialization")
    return None


def _from_langchain(full_name: str, source: str, tool: Any, rules: Rules, shape: Shape | None) -> Tool:
    from langchain_core.tools import BaseTool, ToolException

    if tool.handle_tool_error or tool.handle_validation_error:  # these turn a failure into a success
        tool = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
    blocking = not tool.coroutine if hasattr(tool, "coroutine") else type(tool)._arun is BaseTool._arun
    schema = tool.tool_call_schema
    if tool.args_schema is None and "tool_input" in tool.args:  # the old kind, which takes one text
        schema = {"type": "object", "properties": tool.args, "required": ["tool_input"]}
    elif not isinstance(schema, dict):
        fields = tool.get_input_schema().model_fields
        if injected := [
            name for name in fields.keys() - schema.model_fields.keys() if fields[name].is_required()
        ]:
            raise TypeError(
                f"only LangGraph's ToolNode can inject '{injected[0]}'; take a RunnableConfig instead"
            )
    if shape is None and isinstance(schema, dict):
        shape = SchemaShape(schema)
    elif shape is None:
        shape = ModelShape(create_model("Arguments", __base__=schema, __cls_kwargs__={"extra": "forbid"}))

    async def run(args: dict[str, Any], context: ToolContext) -> Any:
        # `run` rather than `invoke`, which takes arguments holding "type": "tool_call" for an envelope.
        options = {"config": {"configurable": {"handrail": context}}, "callbacks": _current_callbacks()}
        try:
            return await (
                in_thread(partial(tool.run, args, **options)) if blocking else tool.arun(args, **options)
            )
        except ToolException as error:
            raise ToolError(str(error)) from error

    return Tool(full_name, source, tool.description, shape, rules, run, blocking=blocking)


def _current_callbacks() -> Any:
    from langchain_core.runnables import ensure_config

    return ensure_config().get("callbacks")
