"""What a caller may see and do. Whatever they may not see does not exist for them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from handrail.core.errors import InputError, NotFoundError, PermissionDeniedError
from handrail.core.identity import Identity, checked_id
from handrail.core.runs import FINAL
from handrail.core.text import listing, shorten
from handrail.nodes.guards import Decider, Guards, guards_of
from handrail.nodes.plan import Plan, Review
from handrail.runtime.services import Services
from handrail.storage import inbox, requests, runs
from handrail.storage.database import Database
from handrail.storage.inbox import Item
from handrail.storage.listing import Filter, RunSummary
from handrail.storage.runs import RunRecord
from handrail.tools.tool import Rules

DECIDE = "requests:decide"
MANAGE = "runs:manage"
METRICS = "metrics:read"


class Operator(Identity):
    """Whoever has the server's one token. Several people may, so it names nobody."""


def operator_of(plans: Iterable[Plan]) -> Identity:
    """Holds the server's own permissions, and every one that these flows name."""
    held = {DECIDE, MANAGE, METRICS}
    for plan in plans:
        held |= _approvers_in(plan) | {name for rules in _rules_in(plan) for name in rules.permission}
    return Operator(user="operator", permissions=frozenset(held))


def _rules_in(root: Plan) -> list[Rules]:
    registries = [plan.registry for plan in root.family()]
    return [tool.rules for each in registries for tool in each.entries()]


def _approvers_in(root: Plan) -> set[str]:
    reviews = [node for plan in root.family() for node in plan.nodes.values() if isinstance(node, Review)]
    of_tools = {name for rules in _rules_in(root) for name in rules.approver}
    return of_tools | {each.approver for each in reviews if each.approver}


@dataclass(frozen=True)
class Access:
    caller: Identity
    flows: Mapping[str, Services]
    database: Database
    _known_guards: dict[str, Guards] = field(default_factory=dict)

    def flow(self, name: str) -> Services:
        if name not in self.flows:
            raise NotFoundError(f"there is no flow '{shorten(name)}'; this server has {listing(self.flows)}")
        return self.flows[name]

    def flow_names(self, only: str | None) -> tuple[str, ...]:
        return tuple(self.flows) if only is None else (self.flow(only).deployed.name,)

    def runs(self, flow: str | None) -> Filter:
        user = None if self.caller.holds(MANAGE) else self.caller.user
        return Filter(self.caller.tenant, user, self.flow_names(flow))

    def owns(self, run: RunRecord | RunSummary) -> bool:
        """A run's own user sees no more of a tool's result than its model does."""
        return run.identity.user == self.caller.user

    def manages(self, run: RunRecord | RunSummary) -> bool:
        return self.owns(run) or self.caller.holds(MANAGE)

    def decider(self, by: str | None = None) -> Decider:
        who = self.caller
        if isinstance(who, Operator):
            name = who.user if by is None else checked_id("name of whoever decides", by)
            return Decider(name, who.permissions, is_named=name != who.user)
        if by is not None:
            raise InputError("`by` is for the operator's token; yours says who you are")
        return Decider(who.user, who.permissions, is_signed_in=True, is_named=True)

    async def run(self, run_id: str) -> RunRecord:
        """Whoever may decide one of a run's requests may look at the run."""
        run = await self.database.read(runs.find, checked_id("run id", run_id), self.caller.tenant)
        if run.flow_name in self.flows and (
            self.manages(run)
            or any(
                not self.lacks(Item(record, run))
                for record in await self.database.read(requests.of_run, run.key)
            )
        ):
            return run
        raise NotFoundError(f"there is no run '{run_id}'")

    async def run_to_manage(self, run_id: str) -> RunRecord:
        if not self.manages(run := await self.run(run_id)):
            raise PermissionDeniedError(f"another user's run needs the permission {MANAGE}")
        return run

    def decides_for_others(self) -> bool:
        """Whether any request of another user's could be theirs to decide, as the flows are deployed now."""
        named = {name for services in self.flows.values() for name in _approvers_in(services.deployed)}
        return not self.caller.permissions.isdisjoint({DECIDE, *named})

    def sees(self, item: Item) -> bool:
        return item.run.flow_name in self.flows and (self.manages(item.run) or not self.lacks(item))

    async def request(self, request_id: str) -> Item:
        item = await self.database.read(inbox.item, checked_id("request id", request_id), self.caller.tenant)
        if not self.sees(item):
            raise NotFoundError(f"there is no request '{request_id}'")
        return item

    async def request_to_decide(self, request_id: str, decision: str) -> Item:
        item = await self.request(request_id)
        if lacking := self._lacks_by_decision(item).get(decision, self.lacks(item)):
            raise PermissionDeniedError(
                f"deciding request {request_id} needs the permission {listing(sorted(lacking))}"
            )
        return item

    def allowed(self, item: Item) -> list[str]:
        """For the operator, with `needs_name` if the flow wants to be told who decides."""
        guards, decider = self._guards(item), self.decider()
        return [
            decision
            for decision, lacking in self._lacks_by_decision(item).items()
            if not (item.record.decision or lacking or (decision == "retry" and item.run.status in FINAL))
            and not (decider.is_signed_in and guards.objection(decision, decider, item.run.identity.user))
        ]

    def needs_name(self, item: Item) -> bool:
        decisions = item.record.request.decisions
        return isinstance(self.caller, Operator) and any(map(self._guards(item).needs_name, decisions))

    def lacks(self, item: Item) -> set[str]:
        """The fewest permissions that would let the caller make some decision."""
        return min(self._lacks_by_decision(item).values(), key=len)

    def _lacks_by_decision(self, item: Item) -> dict[str, set[str]]:
        if item.record.request.kind == "question":  # which is put to the run's own user
            return {"answer": set() if self.manages(item.run) else {MANAGE}}
        needs = self._guards(item).approvers
        return {
            decision: set(named or {DECIDE}) - self.caller.permissions for decision, named in needs.items()
        }

    def _guards(self, item: Item) -> Guards:
        if item.record.id not in self._known_guards:
            deployed = self.flows[item.run.flow_name].deployed
            self._known_guards[item.record.id] = guards_of(item.record, [deployed])
        return self._known_guards[item.record.id]
