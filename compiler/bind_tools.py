"""Binding each tool's entry to its source and its rules, in one registry."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from handrail.compiler.draft import Draft
from handrail.compiler.language.conditions import Condition, Not
from handrail.compiler.language.schema import ToolEntry
from handrail.compiler.language.source import Text, typed
from handrail.compiler.tool_entries import SWITCHES, Declared, gather
from handrail.core.risk import Risk
from handrail.core.text import listing, suggest
from handrail.nodes.plan import Plan
from handrail.tools.builtin import ASK_HUMAN, PROPOSE_MEMORY, memory_tool
from handrail.tools.decorator import is_langchain_tool
from handrail.tools.injection import BadTool
from handrail.tools.local import function_tool
from handrail.tools.registry import RemoteTool
from handrail.tools.tool import Rules, Tool, logical_name
from handrail.tools.validation import SchemaShape, Shape

TEXT_INPUT = SchemaShape(
    {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
)
_COPIED = (
    "approval_timeout",
    "idempotent",
    "repeatable",
    "clean_errors",
    "cache",
    "timeout",
    "retries",
    "max_chars",
)


def input_shape(flow: Plan) -> Shape:
    """How a step or a model gives a flow its input."""
    return flow.input or TEXT_INPUT


def bind_tools(draft: Draft, given: Sequence[Any]) -> None:
    registry, gathered = draft.tools.registry, gather(draft, given)
    # A rule may name any tool, so all names must be known before the first rule is read.
    registry.tools = dict.fromkeys(map(logical_name, gathered), ASK_HUMAN)
    all_rules = {name: _rules(draft, declared) for name, declared in gathered.items()}
    registry.tools = {}
    for name, declared in gathered.items():
        tool = _tool(draft, name, declared, all_rules[name])
        if tool is None:
            draft.file.lose("tool", name)
            continue
        draft.tools.entries[name] = declared.entry
        if isinstance(tool, RemoteTool) and name.endswith("*"):
            registry.wildcards.append(tool)
        else:
            registry.tools[name] = tool
    registry.tools[ASK_HUMAN.name] = ASK_HUMAN
    if draft.flow.has("memory"):
        _bind_memory(draft)
    _bind_versions(draft)


def _bind_memory(draft: Draft) -> None:
    entry = draft.flow.memory
    needs_person: Condition | bool = True
    if entry and entry.keep and (keep := draft.tools.condition(entry.keep)):
        # Whatever is unknown to `keep` is unknown to its negation too, and so goes to a person.
        needs_person = Condition(f"not ({keep.text})", Not(entry.keep, 0, len(entry.keep), keep.root))
    draft.tools.registry.tools[PROPOSE_MEMORY] = memory_tool(needs_person, entry.ttl if entry else None)


def _rules(draft: Draft, declared: Declared) -> Rules:
    entry = declared.entry
    if not entry.has("risk"):
        hint = "add risk: read_only, write_reversible or write_irreversible"
        draft.report.add(
            entry.name, "missing-risk", f"the tool '{entry.name}' does not say what it can do", hint
        )
    elif entry.risk == "from_server" and not entry.has("mcp"):
        draft.report.add(
            entry.node.key("risk"),
            "bad-value",
            "only an MCP tool can take its risk from a server",
            "state the risk",
        )
    approval: Any = None
    if entry.approval is not None:
        approval = SWITCHES.get(entry.approval.lower())
        approval = draft.tools.condition(entry.approval) if approval is None else approval
    summarize = declared.summarize or (entry.summarize and draft.file.python.find(entry.summarize))
    if summarize and entry.summarize and not callable(summarize):
        draft.report.add(
            entry.summarize,
            "bad-tool",
            f"'{entry.summarize}' is not a function",
            "name a function of the result",
        )
    return Rules(
        None if entry.risk in (None, "from_server") else Risk(str(entry.risk)),
        allow=tuple(filter(None, map(draft.tools.condition, declared.all_of("allow")))),
        approval=approval,
        summarize=summarize or None,
        once_per=tuple(map(str, entry.once_per)),
        audit=tuple(map(str, entry.audit)),
        fields=tuple(map(str, entry.fields)),
        permission=tuple(map(str, declared.all_of("permission"))),
        approver=(str(entry.approver),) if entry.approver else (),
        undo=entry.undo and str(entry.undo),
        **{name: getattr(entry, name) for name in _COPIED},
    )


def _tool(draft: Draft, name: str, declared: Declared, rules: Rules) -> Tool | RemoteTool | None:
    entry = declared.entry
    description = entry.description and str(entry.description)
    if entry.mcp:
        return _remote(draft, name, entry.mcp, entry, rules)
    if name.endswith("*"):
        draft.report.add(
            entry.name, "bad-name", "only tools from an MCP server can be named with `*`", "give it one name"
        )
        return None
    if entry.flow:
        if (flow := draft.file.load_flow(draft, entry.flow)) is None:
            return None
        return Tool(
            name, f"flow {entry.flow}", description or flow.description, input_shape(flow), rules, flow=flow
        )
    if declared.target is None:
        return None
    source = f"python {entry.python}" if entry.python else "python"
    try:
        if is_langchain_tool(declared.target):
            from handrail.tools.langchain import langchain_tool

            tool = langchain_tool(name, source, declared.target, rules, _parameters(declared))
        elif callable(declared.target) and not isinstance(declared.target, type):
            tool = function_tool(name, source, declared.target, rules, _parameters(declared))
        else:
            raise TypeError("it is neither a function nor a LangChain tool")
    except Exception as error:
        problem = str(error).strip().splitlines()[0].partition(". ")[0]
        hint = "its parameters need types that JSON can carry, defined at the top level of the file"
        hint = error.hint if isinstance(error, BadTool) else hint
        draft.report.add(
            entry.python or entry.name, "bad-tool", f"'{name}' cannot be a tool: {problem}", hint
        )
        return None
    return replace(tool, description=description or tool.description)


def _parameters(declared: Declared) -> dict[str, Any] | None:
    schema: dict[str, Any] | None = declared.parameters or typed(declared.entry.parameters)
    if schema:
        from jsonschema.validators import Draft202012Validator, validator_for

        validator_for(schema, Draft202012Validator).check_schema(schema)
    return schema


def _remote(draft: Draft, name: str, mcp: Text, entry: ToolEntry, rules: Rules) -> RemoteTool | None:
    server, _, remote = mcp.partition("/")
    if not remote or "*" in remote[:-1] or remote.endswith("*") != name.endswith("*"):
        hint = 'write server/tool; or, with a name such as "files.*", write "server/*"'
        draft.report.add(mcp, "bad-value", f"'{mcp}' does not name a server's tool for '{name}'", hint)
    elif server in draft.services.servers:
        return RemoteTool(
            name, draft.services.servers[server], remote, rules, entry.description and str(entry.description)
        )
    elif not draft.file.lacks(server, "mcp"):
        hint = suggest(server, draft.services.servers, "declare it under `mcp:`; there are")
        draft.report.add(
            mcp.part(0, len(server)), "unknown-server", f"there is no MCP server '{server}'", hint
        )
    return None


def _bind_versions(draft: Draft) -> None:
    families: defaultdict[str, list[ToolEntry]] = defaultdict(list)
    for name, entry in draft.tools.entries.items():
        families[logical_name(name)].append(entry)
    for name, versions in families.items():
        if [entry.name for entry in versions] == [name]:
            for key in {"default", "rollout"} & versions[0].model_fields_set:
                message = f"'{key}' does nothing for a tool without versions"
                draft.report.add(
                    versions[0].node.key(key), "no-effect", message, f"name versions as {name}@1 and {name}@2"
                )
            continue
        defaults = [entry for entry in versions if entry.default] or [
            entry for entry in versions if entry.name == name
        ]
        defaults = defaults or [entry for entry in versions if entry.rollout is None]
        rollouts = [(str(entry.name), entry.rollout) for entry in versions if entry.rollout]
        draft.tools.registry.defaults[name] = str((defaults or versions)[0].name)
        draft.tools.registry.rollouts[name] = rollouts
        last = versions[-1].name
        if len(defaults) != 1 and not draft.file.lost.get("tool"):
            hint = f"put `default: true` on exactly one of {listing(entry.name for entry in versions)}"
            draft.report.add(last, "bad-versions", f"it is not clear which version '{name}' stands for", hint)
        if sum(share for _, share in rollouts) > 100:
            draft.report.add(
                last, "bad-versions", f"the rollouts of '{name}' add up to more than 100", "lower one"
            )
        if len({frozenset(entry.once_per) for entry in versions}) > 1:
            hint = "give every version the same once_per, or one version could repeat another's write"
            draft.report.add(
                last, "bad-versions", f"the versions of '{name}' have different business keys", hint
            )
