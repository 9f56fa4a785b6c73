"""A scenario's model and tools, in place of the real ones. The graph and the gate are the real ones."""

from collections import Counter
from dataclasses import replace
from typing import Any, Literal

from handrail.compiler.passes import Compiled
from handrail.core.data import canonical
from handrail.core.errors import ConfigError, ToolError
from handrail.core.identity import Identity
from handrail.core.risk import Risk
from handrail.evaluation.scenarios import Scenario, Stub, fits
from handrail.evaluation.scripted_model import ScriptedModel
from handrail.models.model import Model
from handrail.models.settings import ModelPlan
from handrail.nodes.plan import Plan
from handrail.runtime.services import Services
from handrail.storage.location import open_database
from handrail.storage.runs import RunRecord
from handrail.tools.call import Call
from handrail.tools.registry import Bindings, RemoteTool
from handrail.tools.tool import Crashed, Tool, Unavailable
from handrail.tools.validation import SchemaShape

RealTools = Literal["none", "reads", "as written", "all"]
"""Which tools without a stub run for real. "as written" is reads, and the writes marked `real`."""


class StubbedServices(Services):
    """For one run, on a database of its own in memory."""

    def __init__(
        self, compiled: Compiled, scenario: Scenario, real: RealTools, live: Services | None
    ) -> None:
        super().__init__(compiled, open_database(":memory:"), (), {})
        self._finalizer.detach()  # the flow's MCP sessions are shared, and are the caller's to close
        self._scenario, self._real, self._live, self._taken = scenario, real, live, Counter[str]()
        self._made: dict[tuple[str, str], Tool] = {}
        self._used: dict[tuple[str, int], Stub | None] = {}
        self.unreachable: dict[str, str] = {}
        """By MCP server, why its tools were played without their schemas and annotations."""
        self.writes: set[str] = set()
        self.routes_taken: set[tuple[str, str, int]] = set()
        self.unscripted: list[str] = []

    def model(self, plan: ModelPlan) -> Model:
        if self._live:
            return self._live.model(plan)
        return Model(ScriptedModel(plan, self._scenario.model, self._taken))

    def check_environment(self, plan: Plan, tenant: str) -> None:
        if self._live:
            self._live.check_environment(plan, tenant)

    def took_route(self, plan: Plan, source: str, index: int) -> None:
        self.routes_taken.add((plan.file, source, index))

    async def bind(self, plan: Plan, identity: Identity) -> Bindings:
        try:
            return await super().bind(plan, identity)
        except Unavailable as error:
            self.unreachable |= {entry.server.name: str(error) for entry in plan.registry.wildcards}
            turns = (turn for turns in self._scenario.model.values() for turn in turns)
            named = [*self._scenario.tools, *(name for turn in turns for call in turn.calls for name in call)]
            stubbed = {name: name for name in named if plan.registry.wildcard_for(name)}
            return stubbed | plan.registry.versions_for(identity)

    async def tool(self, plan: Plan, name: str, run: RunRecord) -> Tool:
        if (plan.file, name) not in self._made:
            tool = await self._described(plan, name, run)
            self.writes |= {tool.name} if tool.rules.writes else set()
            if (tool.run and not self._is_real(tool)) or self._scenario.tools.get(tool.name):
                rules = replace(tool.rules, cache=None)  # so that each call takes a result of its own
                tool = replace(
                    tool, rules=rules, run=None, flow=None, built_in=self._stubbed, blocking=False, reach=None
                )
            self._made[plan.file, name] = tool
        return self._made[plan.file, name]

    def _is_real(self, tool: Tool) -> bool:
        if self._real == "none" or self._scenario.tools.get(tool.name) is not None:
            return False
        is_asked = self._real == "all" or (self._real == "as written" and tool.name in self._scenario.tools)
        return is_asked or not tool.rules.writes

    async def _described(self, plan: Plan, name: str, run: RunRecord) -> Tool:
        """A tool that would be stubbed anyway does without its MCP server, and takes any arguments."""
        entry = plan.registry.declared(run.bindings.get(plan.file, {}).get(name, name))
        if not isinstance(entry, RemoteTool):
            return await super().tool(plan, name, run)
        rules = replace(entry.rules, risk=entry.rules.risk or Risk.WRITE_IRREVERSIBLE)
        unseen = Tool(entry.full_name, entry.source, entry.description or "", SchemaShape({}), rules, _never)
        if self._is_real(unseen):
            return await super().tool(plan, name, run)
        if entry.server.name not in self.unreachable:
            try:
                return await super().tool(plan, name, run)
            except (Unavailable, ConfigError) as error:
                self.unreachable[entry.server.name] = str(error)
        return unseen

    async def _stubbed(self, call: Call) -> Any:
        # A call keeps its stub through automatic retries. After a person's retry it takes the next.
        attempt = call.slot, call.run.record.epoch
        if attempt not in self._used:
            self._used[attempt] = self._next_stub(call)
        stub = self._used[attempt] or Stub()
        if stub.crash:
            raise Crashed("it gave no answer")
        if stub.error is not None:
            raise ToolError(stub.error)
        return stub.data

    def _next_stub(self, call: Call) -> Stub | None:
        """The first that fits and is unused, or else the last that fits."""
        stubs = self._scenario.tools.get(call.tool.name) or []
        fitting, used = (
            [stub for stub in stubs if fits(stub.args, call.args)],
            set(map(id, self._used.values())),
        )
        if stubs and not fitting:
            self.unscripted.append(f"no result under `tools` fits {call.tool.name} {canonical(call.args)}")
        return next((stub for stub in fitting if id(stub) not in used), fitting[-1] if fitting else None)


async def _never(*_: Any) -> Any:
    raise AssertionError("a stub takes its place")
