"""One tool call on its way through the gate."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from handrail.checkpointers import requests
from handrail.checkpointers.ledger import Precedents, Write
from handrail.checkpointers.requests import RequestRecord
from handrail.core.data import digest, plain
from handrail.core.events import EventKind
from handrail.core.identity import ToolContext
from handrail.core.runs import Request, RequestKind
from handrail.nodes.context import ActiveRun
from handrail.nodes.plan import Plan
from handrail.nodes.scopes import RuleScope, VisitScope
from handrail.nodes.shapes import Checked, Mismatch
from handrail.nodes.tools.tool import Rules, Tool, failed

Verdict = Literal["ok", "failed", "repeat", "bad_arguments", "refused", "rejected"]
CORRECT_IT = "; correct them and call it again."
REPEAT_NOTE = "This exact call has already been made, so it was not made again. This is its recorded result."
DO_NOT_REPEAT = " Do not repeat it."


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
    # The gate's stages fill in the rest.
    checked: Checked | None = None
    problem: str = ""
    past: Precedents = field(default_factory=Precedents)
    note: str | None = None
    is_decided: bool = False
    is_repeat: bool = False
    has_intent: bool = False
    sent_at: float | None = None
    under_way: "asyncio.Future[dict[str, Any]] | None" = None
    """Its write, while the gate waits for it."""

    def __post_init__(self) -> None:
        # What was proposed is part of the slot, so that a fork which proposes something else in the same
        # place does not inherit this call's approval or result.
        proposal = None if isinstance(self.proposed, Mismatch) else self.proposed
        fingerprint = digest(self.tool.name, proposal)[:12]
        self.slot = f"{self.scope.frame.path}{self.scope.visit.id}/{self.position}~{fingerprint}"
        self.validate(self.proposed)

    def validate(self, arguments: Any) -> None:
        self.checked = self.digest = None
        try:
            if isinstance(arguments, Mismatch):
                raise arguments
            if not isinstance(arguments, dict):
                raise Mismatch("they must be a JSON object")
            # A copy, so that a tool which changes its arguments changes nothing of ours.
            self.checked = self.tool.arguments.check(plain(arguments))
            self.digest = digest(self.tool.name, self.checked.plain)
        except Mismatch as mismatch:
            self.problem = f"The arguments for {self.tool.name} are wrong ({mismatch}){CORRECT_IT}"

    def pin(self, args: dict[str, Any], expected: str | None) -> bool:
        """Go back to arguments that were approved or begun, should defaults have come out differently."""
        if self.digest != expected:
            self.validate(args)
        return self.digest == expected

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
    def once_keys(self) -> dict[str, tuple[str, ...]]:
        """Each business key of the call, with the arguments that form it."""
        tenant = self.run.record.identity.tenant
        return {
            once_key(tenant, self.tool.name, rules, self.args): rules.once_per
            for rules, _ in self.rules_in_force
            if rules.once_per and self.checked
        }

    @property
    def omitted(self) -> list[str]:
        return [name for name in self.tool.arguments.schema.get("properties", ()) if name not in self.args]

    @cached_property
    def rules_in_force(self) -> list[tuple[Rules, VisitScope]]:
        return list(rules_in_force(self.scope, self.plan, self.tool))

    def emit(self, kind: EventKind, **data: Any) -> None:
        self.scope.frame.emit(kind, self.scope.visit, call=self.slot, tool=self.tool.name, **data)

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
        return Write(
            self.run.record.key, self.slot, self.tool.name, str(self.digest), sorted(self.once_keys), self.args,
            self.tool.full_name, self.plan.file, self.node, self.scope.frame.item_path, self.undoes,
            composite=self.tool.flow is not None, idempotent=self.tool.rules.idempotent,
        )  # fmt: skip

    def request(self, kind: RequestKind, reason: str, about: Write | None = None) -> RequestRecord:
        write, all_rules = about or self.intent(), [rules for rules, _ in self.rules_in_force]
        approvers = tuple(sorted({rules.approver for rules in all_rules if rules.approver}))
        patience = min(
            (rules.approval_timeout for rules in all_rules if rules.approval_timeout), default=None
        )
        expires_at = datetime.now(UTC).timestamp() + patience if patience and kind == "approval" else None
        request = Request(
            requests.new_id(), kind, write.node, reason, write.tool, write.args, approvers, expires_at
        )
        slot, origin = about.attempt_slot if about else self.slot, (write.flow, write.version)
        proposed = self.proposed if kind == "approval" else None
        return RequestRecord(request, write.run_key, slot, write.digest, write.tool, origin, proposed)

    def outcome(self, result: dict[str, Any], mistake: bool = False, transient: bool = False) -> Outcome:
        verdict: Verdict = "repeat" if self.is_repeat else "ok" if result["success"] else "failed"
        note = REPEAT_NOTE if self.is_repeat else self.note
        return Outcome(result, self.checked and self.checked.plain, verdict, note, mistake, transient)

    def refused(self, refusal: Refusal) -> Outcome:
        verdict: Verdict = "rejected" if refusal.by_person else "refused" if self.checked else "bad_arguments"
        return replace(self.outcome(failed(str(refusal)), mistake=not refusal.by_person), verdict=verdict)


def once_key(tenant: str, tool: str, rules: Rules, args: dict[str, Any]) -> str:
    return digest(tenant, tool, {name: args.get(name) for name in rules.once_per})


def rules_in_force(scope: VisitScope, plan: Plan, tool: Tool) -> Iterator[tuple[Rules, VisitScope]]:
    """The tool's own rules, those of the flows around the call, and both as they are deployed now."""
    run = scope.frame.run
    yield tool.rules, scope
    homes = [(plan, scope)]
    outer = scope.outer
    while outer:
        if all(outer.frame.plan.file != known.file for known, _ in homes):
            homes.append((outer.frame.plan, outer))
        outer = outer.outer
    for started_with, home in homes:
        versions = [] if started_with is plan else [started_with]
        if run.plan is not run.services.deployed:
            versions += [now for now in run.services.deployed.family() if now.file == started_with.file][:1]
        for version in versions:
            entry = version.registry.declared(tool.full_name) or version.registry.declared(tool.name)
            if entry and (version.file == plan.file or tool.name in version.guarded):
                yield entry.rules, home
