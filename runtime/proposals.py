"""A call that another app's agent proposes: its place in its run, and waiting for people."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig

from handrail.core.data import digest
from handrail.core.reasons import Reason
from handrail.core.signals import Pause
from handrail.core.slots import call_slot, outside_visit, paths_along, slot_at
from handrail.nodes.context import ActiveRun, Answerer
from handrail.nodes.interrupts import wait_for_an_answer
from handrail.runtime import outside
from handrail.runtime.callers import Caller
from handrail.runtime.messages import Exchange
from handrail.storage import ledger, requests
from handrail.storage.database import Transaction
from handrail.storage.runs import RunRecord
from handrail.tools.call import Outcome
from handrail.tools.context import Place
from handrail.tools.reruns import Turn, repeated_turn
from handrail.tools.tool import Tool

NODE = "agent"
VISIT = outside_visit(NODE)


@dataclass(frozen=True)
class Proposal:
    by_name: Mapping[str, Tool]
    tool: Tool
    args: Any
    call_id: str
    exchange: Exchange
    caller: Caller
    config: RunnableConfig

    async def settle(self, run: ActiveRun) -> Outcome:
        """Raises GraphInterrupt while a person has yet to decide."""
        tool, scope = await outside.tool_in(run, self.tool.name), outside.MessageScope(run.record.input)
        if not (tool.rules.may_need_person or tool.flow):
            with suppress(Pause):  # an earlier text of the rules asks for one
                return await outside.call_tool(run, self._place(None), tool, self.args, scope)
        # One at a time, so that each sees what the others have done, asked for or been told.
        async with run.lock(NODE):
            while True:
                run.unanswered, doubt = await run.lease.write(self._look_back, run.record)
                try:
                    return await outside.call_tool(run, self._place(doubt), tool, self.args, scope)
                except Pause as pause:
                    await wait_for_an_answer(run, pause.request_ids, await self._answerer(run, pause))

    def _position(self, turn: str = "") -> str:
        """Agents in different subgraphs may work on the same message."""
        graph = self.caller.origin.path.rpartition("|")[0] if self.caller.origin else ""
        return f"{digest(graph)[:6]}.{turn}{'.' * bool(turn)}"

    def _place(self, doubt: Reason | None) -> Place:
        turns = (
            Turn(
                slot_at(VISIT, self._position(turn.name)),
                [(tool, call["args"]) for call in turn.calls if (tool := self.by_name.get(call["name"]))],
            )
            for turn in self.exchange.turns
        )
        position = f"{self._position(self.exchange.turns[0].name)}{self.exchange.call_index}"
        reruns = repeated_turn(next(turns), turns)
        return Place(
            NODE, VISIT, position, reruns=reruns, config=self.config, call_id=self.call_id, doubt=doubt
        )

    def _look_back(self, tx: Transaction, run: RunRecord) -> tuple[frozenset[str], Reason | None]:
        """A crash, or going back in time, can leave a model unaware of a write. It may then ask in other words."""
        ours = slot_at(VISIT, self._position())
        writes = [
            w for w in ledger.of_run(tx, run.key) if w.slot.startswith(ours) and paths_along(w.slot) == [""]
        ]
        seen = {
            call_slot(VISIT, f"{self._position(turn.name)}{index}", tool.name, call["args"])
            for turn in (self.exchange.turns if writes else ())
            for index, call in enumerate(turn.calls)
            if (tool := self.by_name.get(call["name"])) and tool.rules.writes
        }
        seen |= {write.repeats for write in writes if write.repeats and write.slot in seen}
        unseen = [write for write in writes if write.state in ("started", "done") and write.slot not in seen]
        unseen += ledger.in_doubt_earlier(tx, run, self.tool.name)
        doubt = Reason("unseen_write", {"write": str(unseen[-1])}) if unseen else None
        return outside.unanswered(tx, run.key), doubt

    async def _answerer(self, run: ActiveRun, pause: Pause) -> Answerer:
        """A turn's calls may share one interrupt, and LangGraph hands them all of its earlier answers again."""
        turn = self.exchange.turns[0]
        asked = await run.database.read(requests.of_run, run.record.key)
        in_turn = {
            each.id for each in asked if each.slot.startswith(slot_at(VISIT, self._position(turn.name)))
        }
        is_alone = in_turn == set(pause.request_ids) and all(
            call["name"] in self.by_name for call in turn.calls
        )
        return Answerer(self.caller.identity, self.caller.is_named, self.caller.is_in_a_subgraph, is_alone)
