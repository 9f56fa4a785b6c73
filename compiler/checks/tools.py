"""Settings that cannot work: rules for their tool, and max_cost without prices."""

from collections.abc import Iterator

from handrail.compiler.bind_nodes import model_of
from handrail.compiler.draft import Draft
from handrail.compiler.language.paths import CALL_FIELDS
from handrail.compiler.language.schema import AgentEntry, ToolEntry
from handrail.compiler.language.source import Text
from handrail.compiler.topology import Topology
from handrail.core.risk import Risk
from handrail.core.text import listing, suggest
from handrail.nodes.plan import UNDO, flow_of
from handrail.tools.registry import RemoteTool
from handrail.tools.schemas import resolve
from handrail.tools.tool import Tool, logical_name

_FOR_WRITES = ("once_per", "idempotent", "repeatable", "clean_errors", "undo")
_NOT_FOR_COMPOSITES = ("timeout", "retries", "idempotent", "parameters")


def check_tool_rules(draft: Draft, topology: Topology) -> None:
    for tool in draft.tools.registry.entries():
        if entry := draft.tools.entries.get(tool.full_name):
            for key, why in _idle_keys(tool, entry):
                if getattr(entry, key) and key in entry.node:
                    draft.report.add(
                        entry.node.key(key), "no-effect", f"'{key}' cannot be used on {why}", "remove it"
                    )
            _check_audited(draft, tool, entry)
            if isinstance(tool, Tool):
                _check_names(draft, tool, entry)
                _check_composite(draft, tool, entry)
            if entry.undo and tool.rules.writes and draft.tools.knows(entry.undo, entry.undo):
                _check_undo(draft, tool, entry.undo)
    for group in draft.file.by_name(draft.flow.group, "a group").values():
        for pattern in group.tools:
            draft.tools.knows(pattern, pattern)
    sub_flows = [plan for flow in draft.sub_flows for plan in flow.family()]
    registries = [draft.tools.registry, *(plan.registry for plan in sub_flows)]
    can_undo = any(tool.rules.undo for registry in registries for tool in registry.entries())
    for rule in draft.flow.fallback:
        if rule.action == UNDO and not (can_undo or draft.file.lost.get("tool")):
            draft.report.add(
                rule.action,
                "no-effect",
                "no tool can be undone",
                "name each write's compensation with `undo:`",
            )


def _idle_keys(tool: Tool | RemoteTool, entry: ToolEntry) -> Iterator[tuple[str, str]]:
    if tool.rules.risk is Risk.READ_ONLY:
        yield from ((key, "a read_only tool") for key in _FOR_WRITES)
    elif tool.rules.risk:
        yield "cache", "a tool that writes"
    if isinstance(tool, RemoteTool):
        yield "parameters", "an MCP tool, whose server states them"
        if tool.full_name.endswith("*"):
            yield "description", "a wildcard"
        return
    if tool.rules.writes:
        yield "clean_errors", "a tool that is not from an MCP server; raise ToolError for a clean failure"
    if tool.flow:
        yield from ((key, "a composite tool; each of its parts has its own") for key in _NOT_FOR_COMPOSITES)


def _check_names(draft: Draft, tool: Tool, entry: ToolEntry) -> None:
    returned = resolve(tool.returns, tool.returns or {})
    returned = resolve(returned["items"], tool.returns or {}) if "items" in returned else returned
    for names, schema, what in [
        (entry.once_per, tool.arguments.schema, "argument"),
        (entry.fields, returned, "result field"),
    ]:
        known = schema.get("properties", {})
        for name in names if "properties" in schema and not schema.get("additionalProperties") else ():
            if (name if what == "argument" else name.partition(".")[0]) not in known:
                draft.report.add(
                    name,
                    "unknown-field",
                    f"{tool.name} has no {what} '{name}'",
                    suggest(name, known, "it has"),
                )


def _check_audited(draft: Draft, tool: Tool | RemoteTool, entry: ToolEntry) -> None:
    for path in entry.audit:
        root, _, rest = path.partition(".")
        known = tool.arguments.schema.get("properties") if isinstance(tool, Tool) else None
        if root not in CALL_FIELDS:
            draft.report.add(
                path, "unknown-field", f"a call has no '{root}'", f"begin with one of: {listing(CALL_FIELDS)}"
            )
        elif root == "args" and rest and known and (name := rest.partition(".")[0]) not in known:
            draft.report.add(
                path,
                "unknown-field",
                f"{tool.full_name} has no argument '{name}'",
                suggest(name, known, "it has"),
            )


def _check_composite(draft: Draft, tool: Tool, entry: ToolEntry) -> None:
    plans = flow.family() if (flow := flow_of(tool)) else []
    parts = [part for plan in plans for node in plan.workers() for part in plan.tools_of(node)]
    if any(logical_name(part.full_name) == tool.name for part in parts):
        hint = "the ledger tells tools apart by name; rename one"
        draft.report.add(
            entry.name,
            "duplicate-name",
            f"one of this composite tool's parts is also called '{tool.name}'",
            hint,
        )
    if not tool.rules.writes and (writes := [part.full_name for part in parts if part.rules.writes]):
        message = f"{tool.name} is read_only, but its flow can call {listing(dict.fromkeys(writes))}"
        draft.report.add(entry.node.key("risk"), "conflicting-keys", message, "declare it as a write")


def _check_undo(draft: Draft, tool: Tool | RemoteTool, name: Text) -> None:
    undo = draft.tools.registry.declared(name)
    if undo is None or not undo.rules.writes or logical_name(name) == logical_name(tool.full_name):
        draft.report.add(
            name, "bad-value", f"'{name}' cannot undo {tool.full_name}", "name one other tool that writes"
        )
    elif isinstance(tool, Tool) and isinstance(undo, Tool) and tool.returns is not None:
        returned = resolve(tool.returns, tool.returns)
        known = {*tool.arguments.schema.get("properties", ()), *returned.get("properties", ())}
        missing = [needed for needed in undo.arguments.schema.get("required", ()) if needed not in known]
        if missing and not returned.get("additionalProperties"):
            hint = f"it is given, by name, the arguments and result of {tool.name}: {listing(sorted(known))}"
            draft.report.add(
                name, "bad-arguments", f"{name} needs {listing(missing)}, which the write does not give", hint
            )


def check_prices(draft: Draft, topology: Topology) -> None:
    if (
        draft.services.limits.max_cost is None
        or any(entry.lost("price", "?") for entry in draft.flow.model)
        or draft.file.lost.get("model")
    ):
        return
    unpriced: dict[str, AgentEntry] = {}
    for entry in reversed(draft.flow.agent):
        unpriced |= {model.name: entry for model in model_of(draft, entry).chain() if model.price is None}
    for name, entry in unpriced.items():
        message = f"the model '{name}' has no price, so max_cost could not count it"
        draft.report.add(
            entry.model or entry.name,
            "missing-price",
            message,
            "declare it under `model:` with `price: {input: ..., output: ...}`",
        )
