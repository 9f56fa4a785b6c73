"""One tool call on its way through the gate."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from handrail.core.data import digest, plain, to_json
from handrail.core.events import EventKind
from handrail.core.expressions import UNKNOWN, Scope, descend
from handrail.core.identity import ToolContext
from handrail.core.narrowing import HIDDEN, in_common, masked
from handrail.core.reasons import Reason
from handrail.core.runs import Request, RequestKind
from handrail.core.slots import Slot, approval_slot, call_slot
from handrail.core.threads import Caller, Thread
from handrail.storage import audit, requests
from handrail.storage.audit import AuditEvent
from handrail.storage.business_keys import Rule
from handrail.storage.calls import StoredCall
from handrail.storage.ledger import Write
from handrail.storage.precedents import Precedents, Rerun
from handrail.storage.requests import RequestRecord
from handrail.tools.context import Place, RunContext
from handrail.tools.rule_scope import RuleScope
from handrail.tools.tool import Rules, Tool, failed
from handrail.tools.validation import Checked, Mismatch

Verdict = Literal["ok", "failed", "repeat", "bad_arguments", "refused", "rejected"]


def _over(args: Any, given: Any) -> Any:
    if isinstance(args, dict) and isinstance(given, dict):
        return args | {name: _over(args.get(name), item) for name, item in given.items()}
    if isinstance(args, list) and isinstance(given, list) and len(args) == len(given):
        return list(map(_over, args, given))
    return given


@dataclass(frozen=True)
class Outcome:
    result: dict[str, Any]
    args: dict[str, Any] | None
    """As they were validated and, if a person edited them, as they ran."""
    verdict: Verdict
    reason: Reason | None = None
    """Why it did not succeed."""
    note: Reason | None = None
    mistake: bool = False
    """It was refused or it broke. An agent gets only so many of these in a row."""
    transient: bool = False
    shown: str | None = None
    """The text for the model, if that is not simply the envelope as JSON."""
    visible: dict[str, Any] = field(default_factory=dict)
    """Its `args` and `data` for the run's own user, where those differ."""

    @property
    def text(self) -> str:
        """For a model."""
        return self.shown or to_json(self.envelope)

    @property
    def envelope(self) -> dict[str, Any]:
        return {key: self.result[key] for key in ("success", "data", "error")}


class InForce(NamedTuple):
    rules: Rules
    scope: Scope | None = None
    """For the names in them that the gate does not know itself."""


class Refusal(Exception):
    """The gate does not let the call run. The message is for the model."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(str(reason))
        self.reason, self.by_person = reason, reason.code in ("rejected", "expired")


@dataclass(eq=False)
class Call:
    run: RunContext
    place: Place
    tool: Tool
    proposed: Any
    """The arguments as they were given, or a Mismatch if they could not even be read."""
    rules_in_force: Sequence[InForce] = ()
    """By default, the tool's own."""
    run_parts: "Callable[[Call, str, Sequence[Rerun]], Awaitable[dict[str, Any]]] | None" = None
    """Runs a composite tool under a path, and returns its result."""
    undoes: Slot | None = None
    hidden: Sequence[str] = ()
    """The arguments that were filled from what another tool's `fields` hides."""
    # The gate's stages fill in the rest.
    checked: Checked | None = None
    problem: str = ""
    past: Precedents = field(default_factory=Precedents)
    note: Reason | None = None
    is_decided: bool = False
    is_repeat: bool = False
    lookups: Mapping[str, Sequence[StoredCall]] = field(default_factory=dict)
    """The earlier calls that its rules read."""
    reporter: Any = None
    """LangChain's handle on it, once callbacks have heard of its start."""
    is_audited: bool = False
    sent_at: float | None = None
    thread: Thread | None = None
    """Reserved for its next attempt."""

    def __post_init__(self) -> None:
        proposal = None if isinstance(self.proposed, Mismatch) else self.proposed
        self.slot = call_slot(self.place.visit, self.place.position, self.tool.name, proposal)
        self.rules_in_force = self.rules_in_force or [InForce(self.tool.rules)]
        self.validate(self.proposed)
        if self.place.is_hidden:
            self.hidden = list(self.args)

    def validate(self, arguments: Any) -> None:
        self.checked = self.digest = None
        self.given = arguments
        try:
            if isinstance(arguments, Mismatch):
                raise arguments
            if not isinstance(arguments, dict):
                raise Mismatch("they must be a JSON object")
            # A copy, so that a tool which changes its arguments changes nothing of ours.
            self.checked = self.tool.arguments.check(plain(arguments))
            self.digest = digest(
                self.tool.name, self.args if self.checked.intended is None else self.checked.intended
            )
        except Mismatch as mismatch:
            self.problem = str(mismatch)

    def pin(self, args: dict[str, Any], expected: str | None) -> bool:
        """Go back to arguments that were approved or begun, should defaults have come out differently."""
        # What was given comes first, since validating a value again may change it again.
        for arguments in [_over(args, self.given), args] if isinstance(self.given, dict) else [args]:
            if not self._has(args):
                self.validate(arguments)
        if has_them := self._has(args):
            self.digest = expected
        return has_them

    def _has(self, args: dict[str, Any]) -> bool:
        return self.checked is not None and digest(self.args) == digest(args)

    @property
    def args(self) -> dict[str, Any]:
        args: dict[str, Any] = self.checked.plain if self.checked else {}
        return args

    @property
    def visible_args(self) -> dict[str, Any]:
        return masked(self.args, self.hidden)

    @property
    def caller(self) -> Caller:
        return Caller(self.run.record.identity.tenant, self.tool.name)

    @property
    def once_per(self) -> list[Rule]:
        return [tuple(sorted(set(rules.once_per))) for rules, _ in self.rules_in_force if rules.once_per]

    @property
    def approvers(self) -> tuple[str, ...]:
        return tuple(sorted({name for rules, _ in self.rules_in_force for name in rules.approver}))

    @property
    def fields(self) -> tuple[str, ...]:
        return in_common(rules.fields for rules, _ in self.rules_in_force)

    @property
    def omitted(self) -> list[str]:
        return [name for name in self.tool.arguments.schema.get("properties", ()) if name not in self.args]

    def emit(self, kind: EventKind, visible: dict[str, Any], /, **data: Any) -> None:
        place, names = self.place, {"call": self.slot, "tool": self.tool.name}
        self.run.emit(kind, place.node, visible, place.is_hidden, visit=place.visit, **names, **data)

    def rule_scope(self, around: Scope | None) -> RuleScope:
        return RuleScope(self.args, self.omitted, self.run.record.identity, self.lookups, around)

    def context(self, slot: str) -> ToolContext:
        record, identity = self.run.record, self.run.record.identity
        deadline = datetime.now(UTC) + timedelta(seconds=self.tool.rules.timeout)
        key = digest(record.key, slot)
        return ToolContext(
            record.id,
            identity.tenant,
            identity.user,
            identity.permissions,
            plain(identity.claims),
            key,
            deadline,
        )

    def intent(self) -> Write:
        rules, args = self.tool.rules, self.args
        changed = {name: value for name, value in self.given.items() if args.get(name, value) != value}
        return Write(
            self.run.record.key, self.slot, self.tool.name, str(self.digest), args, self.tool.full_name,
            self.place.flow, self.place.node, self.place.item, self.undoes, self.tool.flow is not None,
            rules.idempotent, self.approvers, self.fields, self.hidden, changed or None,
        )  # fmt: skip

    def request(self, kind: RequestKind, reason: Reason) -> RequestRecord:
        timeouts = (rules.approval_timeout for rules, _ in self.rules_in_force if rules.approval_timeout)
        timeout = min(timeouts, default=None) if kind == "approval" else None
        visible = {"args": self.visible_args} if self.hidden else {}
        if kind == "question" and "question" in self.hidden:
            visible["values"] = {"text": HIDDEN}
        request = Request(
            requests.new_id(), kind, self.place.node, str(reason), self.tool.name, self.args, self.approvers,
            timeout and time.time() + timeout, visible, reason.code, reason.values,
        )  # fmt: skip
        return RequestRecord(
            request, self.run.record.key, approval_slot(self.slot, len(self.past.approvals)), self.digest,
            self.tool.name, (self.place.flow, self.tool.full_name), self.given if kind == "approval" else None,
            similar=[each.key.folded for each in self.past.similar],
        )  # fmt: skip

    def audit_event(
        self, verdict: Verdict, args: dict[str, Any] | None, result: dict[str, Any]
    ) -> AuditEvent:
        payload = {"args": args, **{key: result[key] for key in ("success", "data", "error")}}
        named = ((path, descend(payload, tuple(path.split(".")))) for path in self.tool.rules.audit)
        return audit.event(
            self.run.record.key,
            "refusal" if verdict in ("bad_arguments", "refused", "rejected") else "tool",
            self.place.node,
            self.tool.full_name,
            verdict,
            step=self.place.step,
            seconds=None if self.sent_at is None else time.monotonic() - self.sent_at,
            payload=payload,
            kept={path: value for path, value in named if value is not UNKNOWN},
        )

    def outcome(self, result: dict[str, Any], mistake: bool = False, transient: bool = False) -> Outcome:
        verdict: Verdict = "repeat" if self.is_repeat else "ok" if result["success"] else "failed"
        note = Reason("repeat") if self.is_repeat else self.note
        reason = None if result["success"] else Reason("tool_failed", {"text": result["error"]})
        return Outcome(result, self.checked and self.checked.plain, verdict, reason, note, mistake, transient)

    def refused(self, refusal: Refusal) -> Outcome:
        verdict: Verdict = "rejected" if refusal.by_person else "refused" if self.checked else "bad_arguments"
        outcome = self.outcome(failed(str(refusal)), mistake=not refusal.by_person)
        return replace(outcome, verdict=verdict, reason=refusal.reason)
