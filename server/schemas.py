"""The bodies of requests and responses, as the OpenAPI document describes them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from handrail.core.identity import MAX_ID_LENGTH
from handrail.core.reasons import Code
from handrail.core.risk import Risk
from handrail.core.runs import RequestKind, Status, Usage

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)]
Decision = Literal["approve", "edit", "reject", "done", "retry", "abort", "answer"]
Thread = Annotated[Id | None, Field(description="The conversation to add to.")]
OwnRunId = Annotated[
    Annotated[Id, Field(pattern=r"^[^/]*[^/.][^/]*$")] | None,
    Field(description="Your own id, without a slash. Starting it again returns the same run."),
]
Value = Annotated[Any, Field(description="Changed arguments, a reason, an answer or a result.")]
By = Annotated[
    Id | None, Field(description="Who decides. Only for the operator's token, which names nobody.")
]
Cursor = Annotated[str | None, Field(description="Pass it as `cursor` for the next page. Null on the last.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewRun(Body):
    flow: str | None = Field(None, description="May be left out if the server has one flow.")
    input: Any = Field(description="A message, or the fields that the flow declares.")
    thread: Thread = None
    run_id: OwnRunId = None


class NewDecision(Body):
    decision: Decision
    value: Value = None
    by: By = None


class Error(BaseModel):
    error: str


class Request(BaseModel):
    id: str
    kind: RequestKind
    node: str
    reason: str
    code: Code
    values: dict[str, Any]
    tool: str | None
    args: dict[str, Any] | None
    approvers: list[str]
    expires_at: float | None
    decisions: list[Decision]


class Run(BaseModel):
    run_id: str
    status: Status
    output: Any
    results: dict[str, Any]
    pending: list[Request]
    error: str | None
    error_code: Code | None
    error_values: dict[str, Any]
    usage: Usage


class RunOrRefusal(Run):
    """In a batch or a stream, a call that is refused has a null `run_id` and `status`, and an `error`."""

    run_id: str | None  # type: ignore[assignment]
    status: Status | None  # type: ignore[assignment]


class RunSummary(BaseModel):
    run_id: str
    status: Status
    flow: str
    user: str
    thread: str | None
    preview: str
    created_at: float
    usage: Usage


class RunDetail(Run, RunSummary):
    input: Any
    can_manage: bool


class RunPage(BaseModel):
    runs: list[RunSummary]
    next: Cursor


class ThreadPage(BaseModel):
    threads: list[RunSummary]
    next: Cursor


class OpenRequest(Request):
    run_id: str
    flow: str
    user: str
    preview: str
    created_at: float
    allowed: list[Decision] = Field(description="The decisions that the caller may make.")
    lacking: list[str] = Field(description="The permissions that the caller would need.")
    needs_name: bool = Field(description="Whether the caller must say, in `by`, who lets the run go ahead.")


class RequestDetail(OpenRequest):
    decision: str | None
    decided_by: str | None
    value: Any
    value_schema: dict[str, Any] | None = Field(description="What an edit or an answer must fit.")


class RequestPage(BaseModel):
    requests: list[OpenRequest]
    next: Cursor


class Graph(BaseModel):
    nodes: list[dict[str, Any]] = Field(description="Each has name, kind, detail and for_each.")
    edges: list[dict[str, Any]] = Field(description="Each has source, target, label and is_fallback.")


class Trace(BaseModel):
    graph: Graph
    path: dict[str, Any] = Field(
        description="The `nodes` reached, as done, active or failed; the `edges` taken."
    )
    timeline: list[dict[str, Any]] = Field(description="The audit trail, oldest first.")
    requests: list[dict[str, Any]] = Field(description="Each with its decision, decided_by and value.")
    writes: list[dict[str, Any]] = Field(description="The ledger: tool, args, state and result.")


class Flow(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any] | None
    has_module: bool
    graph: Graph


class Flows(BaseModel):
    flows: list[Flow]


class Tool(BaseModel):
    flow: str
    name: str
    description: str
    risk: Risk
    approval: Literal["always", "never", "sometimes"]
    approval_rule: str | None
    parameters: dict[str, Any]


class Tools(BaseModel):
    tools: list[Tool]
    unavailable: list[dict[str, str]]


class Statistics(BaseModel):
    flows: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    series: list[dict[str, Any]]


class Memory(BaseModel):
    key: str
    value: dict[str, Any]
    source: dict[str, Any]
    updated_at: float
    expires_at: float | None


class Memories(BaseModel):
    memory: list[Memory]


class Me(BaseModel):
    tenant: str
    user: str
    permissions: list[str]
    can_sign_out: bool
