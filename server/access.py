"""What a caller may see and do. Whatever they may not see does not exist for them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from handrail.checkpointers import inbox, requests, runs
from handrail.checkpointers.database import Database
from handrail.checkpointers.inbox import Item
from handrail.checkpointers.listing import Filter
from handrail.checkpointers.runs import RunRecord
from handrail.core.errors import NotFoundError, PermissionDeniedError
from handrail.core.identity import Identity, checked_id
from handrail.core.text import listing, shorten
from handrail.nodes.decisions import approvers, open_to
from handrail.nodes.plan import Plan, Review
from handrail.nodes.tools.tool import Rules
from handrail.runtime.services import Services

DECIDE = "requests:decide"
MANAGE = "runs:manage"
METRICS = "metrics:read"


def operator_of(plans: Iterable[Plan]) -> Identity:
    """Holds the server's own permissions, and every one that these flows name."""
    held = {DECIDE, MANAGE, METRICS}
    for plan in plans:
        held |= _approvers_in(plan) | {rules.permission for rules in _rules_in(plan) if rules.permission}
    return Identity(user="operator", permissions=frozenset(held))


def _rules_in(root: Plan) -> list[Rules]:
    registries = [plan.registry for plan in root.family()]
    return [tool.rules for each in registries for tool in each.entries()]


def _approvers_in(root: Plan) -> set[str]:
    reviews = [node for plan in root.family() for node in plan.nodes.values() if isinstance(node, Review)]
    return set(
        filter(None, [*(each.approver for each in reviews), *(each.approver for each in _rules_in(root))])
    )


@dataclass(frozen=True)
class Access:
    caller: Identity
    flows: Mapping[str, Services]
    database: Database

    def flow(self, name: str) -> Services:
        if name not in self.flows:
            raise NotFoundError(f"there is no flow '{shorten(name)}'; this server has {listing(self.flows)}")
        return self.flows[name]

    def flow_names(self, only: str | None) -> tuple[str, ...]:
        return tuple(self.flows) if only is None else (self.flow(only).deployed.name,)

    def runs(self, flow: str | None) -> Filter:
        user = None if self.caller.holds(MANAGE) else self.caller.user
        return Filter(self.caller.tenant, user, self.flow_names(flow))

    def manages(self, run: RunRecord) -> bool:
        return run.identity.user == self.caller.user or self.caller.holds(MANAGE)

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

    async def request_to_decide(self, request_id: str) -> Item:
        if lacking := self.lacks(item := await self.request(request_id)):
            raise PermissionDeniedError(
                f"deciding request {request_id} needs the permission {listing(sorted(lacking))}"
            )
        return item

    def allowed(self, item: Item) -> list[str]:
        if item.record.decision or self.lacks(item):
            return []
        return open_to(self.caller.user, [self.flows[item.run.flow_name].deployed], item.run, item.record)

    def lacks(self, item: Item) -> set[str]:
        if item.record.request.kind == "question":  # which is put to the run's own user
            return set() if self.manages(item.run) else {MANAGE}
        named = approvers(item.record, self.flows[item.run.flow_name].deployed)
        return (named or {DECIDE}) - self.caller.permissions
