"""LangChain tools as tools. The gate validates by their own schema, and their function is called with that."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import Tool as SingleInputTool
from pydantic import BaseModel, create_model
from pydantic.json_schema import SkipJsonSchema

from handrail.core.errors import ToolError
from handrail.core.identity import ToolContext
from handrail.tools.injection import BadTool, Injected, field_hints, injected_in
from handrail.tools.local import Function, config_for
from handrail.tools.schemas import Schema
from handrail.tools.tool import Rules, Tool
from handrail.tools.validation import Checked, ModelShape, SchemaShape, Shape

_ONE_TEXT = {"type": "object", "properties": {"tool_input": {"type": "string"}}, "required": ["tool_input"]}
_BY_NAME: tuple[Injected, ...] = ("callbacks", "run_manager")


class _NoArguments(BaseModel):
    pass


class _Carrier(BaseTool):
    """Gives a call LangChain's callbacks and config. The tool's own `run` would validate a second time."""

    body: Callable[[RunnableConfig, Any], Any] | None = None

    def _run(self, config: RunnableConfig, run_manager: Any = None) -> Any:
        assert self.body
        try:
            return self.body(config, run_manager)
        except ToolException as error:
            raise ToolError(str(error)) from error

    async def _arun(self, config: RunnableConfig, run_manager: Any = None) -> Any:
        try:
            result = self._run(config, run_manager)
            return await result if inspect.isawaitable(result) else result
        except ToolException as error:
            raise ToolError(str(error)) from error


def langchain_tool(
    full_name: str, source: str, tool: BaseTool, rules: Rules, parameters: Schema | None
) -> Tool:
    function = _function_of(tool)
    shape, names = _own_shape(tool, function, parameters)
    carried = {name: getattr(tool, name) for name in ("name", "description", "callbacks", "tags", "metadata")}
    carrier = _Carrier(**carried, response_format=tool.response_format, args_schema=_NoArguments)
    blocking = function.is_blocking

    def run(args: dict[str, Any], context: ToolContext) -> Any:
        def body(config: RunnableConfig, run_manager: Any) -> Any:
            supplies: dict[Injected, Any] = {"context": context, "config": config, "run_manager": run_manager}
            supplies["callbacks"] = run_manager.get_child()
            if isinstance(tool, SingleInputTool):
                return function.call(tuple(args.values()), {}, supplies)
            return function.call((), {names.get(name, name): value for name, value in args.items()}, supplies)

        config, call = config_for(context), carrier.model_copy(update={"body": body})
        # `run` rather than `invoke`, which takes arguments holding "type": "tool_call" for an envelope.
        return (call.run if blocking else call.arun)(args, config=config, callbacks=config["callbacks"])

    return Tool(full_name, source, tool.description, shape, rules, run, blocking=blocking, calls_back=True)


def _function_of(tool: BaseTool) -> Function:
    kind = type(tool)
    for name in ("run", "arun", "_parse_input"):
        if getattr(kind, name) is not getattr(BaseTool, name):
            raise BadTool(
                f"its own `{name}` would be left out", "move that code to `_run`, or to a validator"
            )
    if isinstance(tool, StructuredTool | SingleInputTool) and kind._run in (
        StructuredTool._run,
        SingleInputTool._run,
    ):
        target = tool.coroutine or tool.func
    else:
        is_async = kind._arun not in (BaseTool._arun, StructuredTool._arun, SingleInputTool._arun)
        target = tool._arun if is_async else tool._run
    if target is None:
        raise BadTool("it has no function", "give it `func` or `coroutine`")
    function = Function.of(target)
    taken = {parameter.name for parameter in function.parameters}
    by_name: dict[str, Injected] = {name: name for name in _BY_NAME if name in taken}
    model = _model_of(tool)
    return replace(
        function, injected=injected_in(field_hints(model) if model else {}) | function.injected | by_name
    )


def _model_of(tool: BaseTool) -> type[BaseModel] | None:
    if isinstance(tool.args_schema, dict) or (tool.args_schema is None and isinstance(tool, SingleInputTool)):
        return None
    model: Any = tool.get_input_schema()
    if not issubclass(model, BaseModel):
        raise BadTool(
            "its args_schema is a pydantic 1 model", "import BaseModel from pydantic, not pydantic.v1"
        )
    return model  # type: ignore[no-any-return]


def _own_shape(tool: BaseTool, function: Function, parameters: Schema | None) -> tuple[Shape, dict[str, str]]:
    """With the function's name for each argument that has an alias."""
    model, hidden = _model_of(tool), function.hidden
    if model is None:
        own = tool.args_schema if isinstance(tool.args_schema, dict) else _ONE_TEXT
        return SchemaShape(parameters or own, hidden=hidden), {}
    # LangChain makes fields of `*args` and `**kwargs` too.
    hidden |= {p.name for p in function.parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} & {
        "args",
        "kwargs",
    }
    unfilled: dict[str, Any] = dict.fromkeys(
        hidden & model.model_fields.keys(),
        (Annotated[Any, SkipJsonSchema()], None),  # type: ignore[type-arg]
    )
    shape = ModelShape(create_model("Arguments", __base__=model, **unfilled), hidden=hidden)
    names = {field.alias: name for name, field in model.model_fields.items() if field.alias}
    return _Narrowed(SchemaShape(parameters, hidden=hidden), shape) if parameters else shape, names


@dataclass(frozen=True)
class _Narrowed:
    """`parameters` from the flow, ahead of the tool's own model."""

    declared: Shape
    own: Shape

    @property
    def schema(self) -> Schema:
        return self.declared.schema

    def check(self, value: Any) -> Checked:
        return self.own.check(self.declared.check(value).native)
