"""Every key of the language. The descriptions are what editors show."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from handrail.compiler.language.source import Map
from handrail.compiler.language.values import Count, Data, Duration, Fields, Money, Scalar, Str, Strs
from handrail.models.settings import ModelPlan
from handrail.nodes.plan import Limits
from handrail.tools.tool import Rules


def key(description: str, default: Any = None, **options: Any) -> Any:
    return Field(default, description=description, **options)


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)
    _node: Map = PrivateAttr()
    _dropped: set[str] = PrivateAttr(default_factory=set)

    @property
    def node(self) -> Map:
        return self._node

    def has(self, name: str) -> bool:
        """Whether the author wrote the key, even if its value has been reported as wrong."""
        return name in self._node or name in self._dropped

    def lost(self, *names: str) -> bool:
        return not self._dropped.isdisjoint(names)


class Price(Entry):
    input: Money = key("Per million tokens sent.", ...)
    output: Money = key("Per million tokens received.", ...)


class ModelEntry(Entry):
    name: Str = key("What agents call this model.", ...)
    id: Str | None = key("The provider's name for it. Default: the name.")
    base_url: Str | None = key("An OpenAI-compatible endpoint. Default: OPENAI_BASE_URL.")
    api_key: Scalar | None = key("Write ${VAR}. A declared base_url never gets OPENAI_API_KEY.")
    timeout: Duration = key("How long the endpoint may stay silent.", ModelPlan.timeout)
    retries: int = key(
        "Further tries after a timeout, a lost connection, 429 or 5xx.", ModelPlan.retries, ge=0, le=10
    )
    price: Price | None = key("For usage.cost and max_cost.")
    params: Data | None = key("Added to every request, such as temperature.")
    fallback: Str | None = key("The model to ask if this one stays down.")


class ServerEntry(Entry):
    name: Str = key("What tools call this server.", ...)
    url: Str | None = key("Where an HTTP server listens.")
    transport: Literal["streamable_http", "http", "sse", "stdio"] | None = key(
        "Default: stdio for a command, sse for a URL that ends in /sse, else streamable_http."
    )
    headers: dict[Str, Scalar] = key("Sent to an HTTP server.", {})
    tenant_headers: dict[Str, dict[Str, Scalar]] = key(
        "More headers, by tenant. Other tenants are refused.", {}
    )
    command: Str | None = key("Starts a stdio server in the flow's folder. `python` is Handrail's own.")
    args: Strs = key("The command's arguments.", [])
    env: dict[Str, Scalar] = key("The command's environment.", {})
    identity: bool = key("Send tenant and user in each call's _meta.", False)
    connect_timeout: Duration = key("For starting, connecting and listing tools.", 30)


class ToolEntry(Entry):
    name: Str = key("The logical name, such as payment.refund, payment.refund@2 or files.*", ...)
    python: Str | None = key("A function or LangChain tool, as file.py:name.")
    mcp: Str | None = key("A server's tool, as server/tool or server/*.")
    flow: Str | None = key("A flow file, which the model sees as one tool.")
    description: Str | None = key("Shown to the model. Default: the docstring or the server's.")
    parameters: Data | None = key("A JSON Schema for the arguments, in place of the function's signature.")
    risk: Literal["read_only", "write_reversible", "write_irreversible", "from_server"] | None = key(
        "What the tool can do. There is no default."
    )
    permission: Str | None = key("The user must hold this.")
    allow: Scalar | None = key("A condition that every call must meet.")
    approval: Scalar | None = key("true, false or a condition. Default: true for irreversible writes.")
    approver: Str | None = key("The permission needed to decide this tool's requests.")
    approval_timeout: Duration | None = key("An approval that waits this long is rejected.")
    once_per: Strs = key("Arguments that form a business key, unique per tenant across all runs.", [])
    idempotent: bool = key("The tool honours idempotency_key, so an unknown outcome is retried.", False)
    repeatable: bool = key("An equal call runs again, rather than getting the recorded result.", False)
    clean_errors: bool = key("An MCP error from this write means that nothing changed.", False)
    undo: Str | None = key("The tool that compensates this write.")
    cache: Duration | None = key("How long a read's result is reused, per tenant and user.")
    timeout: Duration = key("For one attempt.", Rules.timeout)
    retries: int = key("Further attempts at a read or an idempotent write.", Rules.retries, ge=0, le=10)
    fields: Strs = key("The only fields of the result that a model sees.", [])
    summarize: Str | None = key("A function, as file.py:name, that shortens the result for a model.")
    audit: Strs = key("Fields to keep in the audit trail, such as args.order_id and data.refund_id.", [])
    max_chars: Count = key("A result is cut to this size for a model.", Rules.max_chars)
    default: bool = key("This version is the one that the plain name stands for.", False)
    rollout: float | None = key("The percentage of users who get this version.", ge=0, le=100)


class GroupEntry(Entry):
    name: Str = key("What the model opens it by.", ...)
    description: Str = key("Tells the model what is inside.", ...)
    tools: Strs = key("Names or patterns.", ...)
    keywords: Strs = key("Words in a request that show the group at once. Default: its name.", [])


class NodeEntry(Entry):
    name: Str = key("What routes and conditions call this node.", ...)


class WorkerEntry(NodeEntry):
    for_each: Str | None = key("A path to a list. The node runs once per `item`.")
    concurrency: Count = key("How many items are at work at once.", 8, le=1000)


class AgentEntry(WorkerEntry):
    model: Str | None = key("A declared model, or a provider's name for one. Default: the first declared.")
    system: Str | None = key("The prompt. {{ path }} inserts a value.")
    guardrails: Strs = key("Rules added to the prompt.", [])
    tools: Strs = key("The only tools that it sees and can call: names or patterns.", [])
    output: Fields = key("Its result's fields, or file.py:Model. Default: what the flow reads of it.")


class StepEntry(WorkerEntry):
    tool: Str | None = key("The tool to call.")
    flow: Str | None = key("The flow file to run.")
    args: Data | None = key("The tool's arguments or the flow's input. {{ path }} inserts a value.")


class ReviewEntry(NodeEntry):
    ask: Str = key("The question. {{ path }} inserts a value.", ...)
    timeout: Duration | None = key("After this long the decision is `timeout`.")
    approver: Str | None = key("The permission needed to decide.")


class RouteEntry(Entry):
    sources: Strs = key("A node, or several to join.", ..., alias="from")
    to: Strs = key("A node, several to run in parallel, or `end`.", ...)
    condition: Scalar | None = key("Of a node's routes, the first whose condition holds is taken.")
    max_repeats: Count | None = key("How often one branch may take this route.")


class FallbackEntry(Entry):
    when: Literal["tool_error", "limit", "loop", "agent_error"] = key("agent_error covers all.", ...)
    action: Str = key("notify.human, fail, undo, or a node's name.", ...)
    agent: Strs = key("Only for these nodes.", [])


class LimitsEntry(Entry):
    max_rounds: Count = key("Hand-overs along one branch.", Limits.max_rounds)
    max_steps: Count = key("Model calls in one visit of an agent.", Limits.max_steps)
    max_repeats: Count = key(
        "Times that one route is taken, or one call is made in a row.", Limits.max_repeats
    )
    max_tokens: Count = key("Tokens in the whole run.", Limits.max_tokens)
    max_context: Count = key("Tokens of conversation that one request holds.", Limits.max_context)
    max_cost: Money | None = key("Cost of the whole run, by the models' prices.", gt=0)
    deadline: Duration = key("Working time. Waiting for people does not count.", Limits.deadline)


class MemoryEntry(Entry):
    keep: Scalar | None = key("A condition on args.key and args.value. Other proposals need a person.")
    ttl: Duration | None = key("How long an entry lasts. Default: until it is deleted.")


class FlowEntry(Entry):
    flow: Str = key("The flow's name.", ...)
    description: Str | None = key("What it does. A composite tool shows this to the model.")
    input: Fields = key("The input's fields, or file.py:Model. Default: one text message.")
    start: Strs = key("The first node, or several. Default: the first agent, or else the first step.", [])
    model: list[ModelEntry] = key("Models and their endpoints.", [])
    mcp: list[ServerEntry] = key("MCP servers.", [])
    tool: list[ToolEntry] = key("More tools, and overrides for those in tools.py.", [])
    group: list[GroupEntry] = key("Tools that an agent is shown only when they are needed.", [])
    agent: list[AgentEntry] = key("Nodes at which a model works.", [])
    step: list[StepEntry] = key("Nodes that call a tool or a flow, with no model.", [])
    review: list[ReviewEntry] = key("Nodes at which a person decides.", [])
    route: list[RouteEntry] = key("Who goes next.", [])
    fallback: list[FallbackEntry] = key("What happens on a failure. The first match wins.", [])
    memory: MemoryEntry | None = key("Show agents the user's durable memory, and allow memory.propose.")
    self_approval: bool | None = key(
        "Whether the user who began a run may approve its calls and reviews. Default: not if signed in."
    )
    limits: LimitsEntry | None = key("Bounds on every run.")


SECTIONS: dict[str, type[Entry]] = {
    "model": ModelEntry,
    "mcp": ServerEntry,
    "tool": ToolEntry,
    "group": GroupEntry,
    "agent": AgentEntry,
    "step": StepEntry,
    "review": ReviewEntry,
    "route": RouteEntry,
    "fallback": FallbackEntry,
}
NESTED: dict[str, type[Entry]] = {"limits": LimitsEntry, "memory": MemoryEntry, "price": Price}
PLURALS = {f"{section}s": section for section in SECTIONS}


def json_schema() -> dict[str, Any]:
    schema = FlowEntry.model_json_schema()
    for definition in [schema, *schema["$defs"].values()]:
        for field in definition["properties"].values():
            field.pop("title", None)
            if len(options := field.get("anyOf", ())) == 2:  # "or null" only stands for "optional"
                del field["anyOf"]
                field.update(options[0])
            if field.get("default", 0) is None:
                del field["default"]
    for section in SECTIONS:  # one entry may stand without a list around it
        field = schema["properties"][section]
        field["anyOf"] = [
            {"type": field.pop("type"), "items": field["items"]},
            field.pop("items"),
            {"type": "null"},
        ]
    schema["properties"] |= {plural: schema["properties"][section] for plural, section in PLURALS.items()}
    schema["patternProperties"] = {r"^(x-|\$schema$)": {}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Handrail flow"}
