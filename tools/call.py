"""One tool call on its way through the gate."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from handrail.core.data import digest, plain
from handrail.core.events import EventKind
from handrail.core.expressions import UNKNOWN, descend
from handrail.core.identity import ToolContext
from handrail.core.narrowing import in_common, masked
from handrail.core.runs import Request, RequestKind
from handrail.core.threads import Caller, Thread
from handrail.nodes import deployed
from handrail.nodes.context import ActiveRun
from handrail.nodes.plan import Plan
from handrail.nodes.resolvers import RuleScope, VisitScope
from handrail.storage import audit, requests
from handrail.storage.audit import AuditEvent
from handrail.storage.business_keys import Rule
from handrail.storage.ledger import Write
from handrail.storage.precedents import Precedents, Rerun
from handrail.storage.requests import RequestRecord
from handrail.tools.tool import Rules, Tool, failed
from handrail.tools.validation import Checked, Mismatch

Verdict = Literal["ok", "failed", "repeat", "bad_arguments", "refused", "rejected"]
CORRECT_IT = "; correct them and call it again."
REPEAT_NOTE = "This exact call has already been made, so it was not made again. This is its recorded result."
DO_NOT_REPEAT = " Do not repeat it."


def _over(args: Any, given: Any) -> Any:
    if isinstance(args, dict) and isinstance(given, dict):
        return args | {name: _over(args.get(name), item) for name, item in given.items()}
    if isinstance(args, list) and isinstance(given, list) and len(args) == len(given):
        return list(map(_over, args, given))
    return given


def without_advice(error: str) -> str:
    """For a step, which has no model to take it."""
    return error.removesuffix(CORRECT_IT).removesuffix(DO_NOT_REPEAT)


@dataclass(frozen=True)
class Outcome:
    result: dict[str, Any]
    args: dict[str, Any] | None
    """As they were validated and, if a person edited them, as they ran."""
    verdict: Verdict
    note: str | None = None
    mistake: bool = False
    """It was refused or it broke. An agent gets only so many of these in a row."""
    transient: bool = False


class Refusal(Exception):
    """The gate does not let the call run. The message is for the model."""

    def __init__(self, message: str, by_person: bool = False) -> None:
        super().__init__(message)
        self.by_person = by_person


@dataclass(eq=False)
class Call:
    scope: VisitScope
    plan: Plan
    """The flow that declares the tool."""
    tool: Tool
    position: str
    proposed: Any
    """The arguments as they were given, or a Mismatch if they could not even be read."""
    undoes: str | None = None
    hidden: Sequence[str] = ()
    """The arguments that were filled from what another tool's `fields` hides."""
    rerun: Rerun | None = None
    """Set if it is in a turn that the model is repeating."""
    # The gate's stages fill in the rest.
    checked: Checked | None = None
    problem: str = ""
    past: Precedents = field(default_factory=Precedents)
    note: str | None = None
    is_decided: bool = False
    is_repeat: bool = False
    has_intent: bool = False
    is_audited: bool = False
    sent_at: float | None = None
    thread: Thread | None = None
    """Reserved for its next attempt."""

    def __post_init__(self) -> None:
        # What was proposed is part of the slot, so that a fork which proposes something else in the same
        # place does not inherit this call's approval or result.
        proposal = None if isinstance(self.proposed, Mismatch) else self.proposed
        fingerprint = digest(self.tool.name, proposal)[:12]
        self.slot = f"{self.scope.frame.path}{self.scope.visit.id}/{self.position}~{fingerprint}"
        self.validate(self.proposed)
        if self.scope.frame.is_hidden:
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
            self.problem = f"The arguments for {self.tool.name} are wrong ({mismatch}){CORRECT_IT}"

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
    def run(self) -> ActiveRun:
        return self.scope.frame.run

    @property
    def node(self) -> str:
        return self.scope.visit.node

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

    @cached_property
    def rules_in_force(self) -> list[tuple[Rules, VisitScope]]:
        return list(rules_in_force(self.scope, self.plan, self.tool))

    def emit(self, kind: EventKind, visible: dict[str, Any], /, **data: Any) -> None:
        self.scope.frame.emit(kind, self.scope.visit, visible, call=self.slot, tool=self.tool.name, **data)

    def rule_scope(self, home: VisitScope) -> RuleScope:
        return RuleScope(home, self.scope, self.args, self.omitted)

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
            self.plan.file, self.node, self.scope.frame.item_path, self.undoes, self.tool.flow is not None,
            rules.idempotent, self.approvers, self.fields, self.hidden, changed or None,
        )  # fmt: skip

    def request(self, kind: RequestKind, reason: str) -> RequestRecord:
        timeouts = (rules.approval_timeout for rules, _ in self.rules_in_force if rules.approval_timeout)
        timeout = min(timeouts, default=None) if kind == "approval" else None
        request = Request(
            requests.new_id(), kind, self.node, reason, self.tool.name, self.args, self.approvers,
            timeout and time.time() + timeout, {"args": self.visible_args} if self.hidden else {},
        )  # fmt: skip
        return RequestRecord(
            request, self.run.record.key, self.slot + requests.ASKED_AGAIN * len(self.past.approvals), self.digest,
            self.tool.name, (self.plan.file, self.tool.full_name), self.given if kind == "approval" else None,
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
            self.node,
            self.tool.full_name,
            verdict,
            step=self.scope.frame.step,
            seconds=None if self.sent_at is None else time.monotonic() - self.sent_at,
            payload=payload,
            kept={path: value for path, value in named if value is not UNKNOWN},
        )

    def outcome(self, result: dict[str, Any], mistake: bool = False, transient: bool = False) -> Outcome:
        verdict: Verdict = "repeat" if self.is_repeat else "ok" if result["success"] else "failed"
        note = REPEAT_NOTE if self.is_repeat else self.note
        return Outcome(result, self.checked and self.checked.plain, verdict, note, mistake, transient)

    def refused(self, refusal: Refusal) -> Outcome:
        verdict: Verdict = "rejected" if refusal.by_person else "refused" if self.checked else "bad_arguments"
        return replace(self.outcome(failed(str(refusal)), mistake=not refusal.by_person), verdict=verdict)


def rules_in_force(scope: VisitScope, plan: Plan, tool: Tool) -> Iterator[tuple[Rules, VisitScope]]:
    """The tool's own rules, those of the flows around the call, and both as they are deployed now."""
    run = scope.frame.run
    yield tool.rules, scope
    homes, outer = {plan.file: scope}, scope.outer
    while outer:
        caller = outer.frame.plan
        if caller.file not in homes:
            homes[caller.file] = outer
            if tool.name in caller.guarded and (rules := deployed.rules_in(caller, tool.full_name)):
                yield rules, outer
        outer = outer.outer
    if run.plan is not (root := run.services.deployed):
        found = deployed.tool_binding(root, plan.file, scope.frame.path, tool.full_name)
        for now, rules in deployed.tool_rules(found, tool.full_name):
            yield rules, homes.get(now.file, scope)
