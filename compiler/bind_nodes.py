"""Binding agents, steps and reviews: their names, tools, templates and declared types."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel

from handrail.compiler.bind_tools import input_shape
from handrail.compiler.draft import BoundNode, Draft, Use, UseSite
from handrail.compiler.language.condition_parser import CONSTANTS, KEYWORDS
from handrail.compiler.language.fields import fields_schema
from handrail.compiler.language.paths import NAME, PATH, read_path
from handrail.compiler.language.schema import AgentEntry, ReviewEntry, StepEntry, WorkerEntry
from handrail.compiler.language.source import Map, Text
from handrail.compiler.language.templates import Template, parse_arguments, parse_template
from handrail.models.settings import DEFAULT_MODEL, ModelPlan
from handrail.nodes.plan import Agent, FlowStep, Node, Review, ToolStep
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.schemas import Schema
from handrail.tools.tool import Tool, logical_name
from handrail.tools.validation import ModelShape, SchemaShape, Shape

ROOTS = ("input", "calls", "user", "item", "args")
_RESERVED = {*ROOTS, *KEYWORDS, *CONSTANTS, "end", "fail", "undo"}

Maker = Callable[[], Node]
"""An agent's output is known only once every expression of the flow has been read."""


def bind_nodes(draft: Draft) -> dict[str, Maker]:
    flow = draft.flow
    entries = draft.file.by_name([*flow.agent, *flow.step, *flow.review], "a node")
    for name, entry in entries.items():
        if name in _RESERVED or name.startswith("__"):
            draft.report.add(entry.name, "bad-name", f"'{name}' is a reserved word", "choose another name")
        elif not re.fullmatch(NAME, name):
            hint = "begin with a letter, and use letters, digits, `_` and `-`"
            draft.report.add(entry.name, "bad-name", f"'{name}' cannot be a node's name", hint)
        draft.nodes[name] = BoundNode(entry)
    if flow.input is not None and flow.input != "string":
        draft.input = _declared_shape(draft, flow.input, drop_unknown=False) or SchemaShape({})
    elif flow.lost("input"):
        draft.input = SchemaShape({})
    makers = {}
    for name, entry in entries.items():
        if isinstance(entry, WorkerEntry):
            _bind_list(draft, name, entry)
        if isinstance(entry, AgentEntry):
            makers[name] = _agent(draft, name, entry)
        elif isinstance(entry, ReviewEntry):
            ask = _template(draft, name, entry.ask)
            makers[name] = partial(Review, name, ask, entry.timeout, entry.approver and str(entry.approver))
        elif isinstance(entry, StepEntry) and (maker := _step(draft, name, entry)):
            makers[name] = maker
    return makers


def _declared_shape(draft: Draft, fields: Any, drop_unknown: bool) -> Shape | None:
    if isinstance(fields, Map):
        return SchemaShape(fields_schema(fields, draft.report), drop_unknown)
    if not (isinstance(fields, Text) and ".py" in fields):
        hint = "write a map such as {status: [yes, no], amount: number}, or file.py:Model"
        draft.report.add(fields, "bad-type", "this is neither a map of fields nor a pydantic model", hint)
    elif (model := draft.file.python.find(fields)) is not None:
        try:
            if isinstance(model, type) and issubclass(model, BaseModel):
                return ModelShape(model, drop_unknown)
            problem = "it is not a pydantic model"
        except Exception as error:
            problem = str(error).splitlines()[0]
        hint = "name a BaseModel whose fields JSON can carry"
        draft.report.add(fields, "bad-type", f"'{fields}' cannot be used: {problem}", hint)
    return None


def _bind_list(draft: Draft, name: str, entry: WorkerEntry) -> None:
    text = entry.for_each
    if text is None:
        if entry.has("concurrency") and not entry.lost("for_each", "concurrency", "?"):
            draft.report.add(
                entry.node.key("concurrency"),
                "no-effect",
                "'concurrency' does nothing without 'for_each'",
                "remove it",
            )
    elif found := re.fullmatch(rf"\s*(\{{\{{)?\s*({PATH.pattern})\s*(?(1)\}}\}})\s*", text):
        path = draft.nodes[name].for_each = read_path(text, *found.span(2), draft.tools.declares)
        draft.uses.append(Use(path, UseSite("list", (name,)), {"type": "array"}))
    else:
        hint = "write the path to a list, such as planner.result.orders"
        draft.report.add(text, "bad-value", f"'{text}' is not a path", hint)


def _template(draft: Draft, name: str, text: Text | None) -> Template:
    template = parse_template(text, draft.tools.declares, draft.report) if text else Template(())
    draft.uses.append(Use(template, UseSite("work", (name,))))
    return template


def _may_wait(draft: Draft, node: BoundNode) -> bool:
    """Whether the graph needs a place for this node's calls to wait for a person."""
    tools = [tool for pattern in node.tools for tool in draft.tools.registry.reachable(pattern)]
    return any(
        tool.rules.may_need_person or tool is ASK_HUMAN or getattr(tool, "flow", None) for tool in tools
    )


def _agent(draft: Draft, name: str, entry: AgentEntry) -> Maker:
    node = draft.nodes[name]
    node.tools = [tool for tool in entry.tools if draft.tools.knows(tool, tool)]
    if len(node.tools) < len(entry.tools) or entry.lost("tools", "?"):
        draft.file.lose("calls")
    by_logical_name: dict[str, Text] = {}
    for tool in node.tools:
        if by_logical_name.setdefault(logical_name(tool), tool) is not tool:
            draft.report.add(
                tool, "duplicate-name", f"'{name}' already has the tool '{logical_name(tool)}'", "remove one"
            )
    if entry.output == "string":
        node.answers_in_text = True
    elif entry.output is not None:
        node.output = _declared_shape(draft, entry.output, drop_unknown=True)
    system = _template(draft, name, entry.system)
    guardrails = tuple(_template(draft, name, rule) for rule in entry.guardrails)
    model, tools = model_of(draft, entry), tuple(map(str, entry.tools))
    return lambda: Agent(name, model, system, guardrails, tools, node.output, _may_wait(draft, node))


def model_of(draft: Draft, entry: AgentEntry) -> ModelPlan:
    if entry.model is None:
        return next(iter(draft.services.models.values()), ModelPlan(DEFAULT_MODEL, ""))
    return draft.services.models.get(entry.model) or ModelPlan(str(entry.model), str(entry.model))


def _step(draft: Draft, name: str, entry: StepEntry) -> Maker | None:
    node = draft.nodes[name]
    args = parse_arguments(entry.args or {}, draft.tools.declares, draft.report)
    maker: Maker | None = None
    if entry.tool and entry.flow:
        message = "a step calls a tool or a flow, not both"
        draft.report.add(entry.node.key("flow"), "conflicting-keys", message, "remove one")
    elif entry.tool and "*" in entry.tool:
        draft.report.add(entry.tool, "bad-value", "a step calls one tool, not a pattern", "name the tool")
    elif entry.tool and draft.tools.knows(entry.tool, entry.tool):
        node.tools = [entry.tool]
        maker = partial(ToolStep, name, str(entry.tool), args, _may_wait(draft, node))
    elif entry.flow and (flow := draft.file.load_flow(draft, entry.flow)):
        node.flow = flow
        maker = partial(FlowStep, name, flow, args, input_shape(flow))
    elif not (entry.tool or entry.flow or entry.lost("tool", "flow", "?")):
        draft.report.add(
            entry.name, "missing-key", f"the step '{name}' has neither 'tool' nor 'flow'", "add one"
        )
    if maker is None:
        draft.file.lose("calls")
    for leaf, expected in args.leaves(step_schema(draft, node)):
        if isinstance(leaf, Template):
            draft.uses.append(Use(leaf, UseSite("work", (name,)), expected, args))
    return maker


def step_shape(draft: Draft, node: BoundNode) -> Shape | None:
    """What the step's arguments must fit, if that is known without asking a server."""
    if node.flow:
        return input_shape(node.flow)
    tool = draft.tools.registry.declared(node.tools[0]) if node.tools else None
    return tool.arguments if isinstance(tool, Tool) else None


def step_schema(draft: Draft, node: BoundNode) -> Schema:
    shape = step_shape(draft, node)
    return shape.checking_schema if isinstance(shape, ModelShape) else shape.schema if shape else {}
