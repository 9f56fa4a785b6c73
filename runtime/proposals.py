"""A call that another app's agent proposes: its place in its run, and waiting for people."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig

from handrail.core.data import digest
from handrail.core.reasons import Reason
from handrail.core.signals import Pause
from handrail.core.slots import Part, calls_at, outside_visit, paths_along, slot_at
from handrail.nodes.context import ActiveRun, Answerer
from handrail.nodes.interrupts import wait_for_an_answer
from handrail.runtime import outside
from handrail.runtime.callers import Caller
from handrail.runtime.messages import Exchange, ModelTurn
from handrail.storage import calls, ledger, requests
from handrail.storage.database import Transaction
from handrail.storage.ledger import Write
from handrail.storage.runs import RunRecord
from handrail.tools import gate
from handrail.tools.call import Call
from handrail.tools.callbacks import as_message
from handrail.tools.context import Place
from handrail.tools.reruns import Turn, repeated_turn
from handrail.tools.tool import Tool

NODE = "agent"
VISIT = outside_visit(NODE)
ARRIVAL_SECONDS = 0.5


@dataclass
class Arrival:
    """LangGraph starts a turn's calls all at once, so each waits here for those ahead of it."""

    came: asyncio.Event = field(default_factory=asyncio.Event)
    left: asyncio.Event = field(default_factory=asyncio.Event)
    is_interrupted: bool = False


Arrivals = defaultdict[str, Arrival]


class StartOver(Exception):
    """A request that held the call up has been answered."""


@dataclass(frozen=True)
class Proposal:
    by_name: Mapping[str, Tool]
    name: str
    tool: Tool
    args: Any
    call_id: str
    exchange: Exchange
    caller: Caller
    config: RunnableConfig

    @property
    def key(self) -> str:
        return self._position(self.exchange.call_index)

    async def settle(self, run: ActiveRun, arrivals: Arrivals) -> ToolMessage:
        """Raises GraphInterrupt while a person has yet to decide."""
        tool = await outside.tool_in(run, self.tool.name)
        ahead = self._ahead()
        for index, other in ahead:
            await self._wait_for(run, arrivals[self._position(index)], index, other)
        if not (tool.rules.may_need_person or tool.flow):
            with suppress(Pause):  # an earlier text of the rules asks for one
                return await self._make(run, self._call(run, tool, None))
        async with run.lock(NODE):
            while True:
                run.unanswered, doubt, blocking = await run.lease.write(self._look_back, run.record, ahead)
                call = self._call(run, tool, doubt)
                try:
                    if blocking:  # a turn's writes run in order, so this one waits too
                        raise Pause(*(await gate.ask_ahead(call) or blocking))
                    return await self._make(run, call)
                except Pause as pause:
                    await wait_for_an_answer(run, pause.request_ids, await self._answerer(run, pause))
                    if blocking:
                        raise StartOver from None

    async def _make(self, run: ActiveRun, call: Call) -> ToolMessage:
        message: ToolMessage = as_message(await gate.call_tool(call), self.name, self.call_id)
        writes = self._writes_seen() | ({_mark(call.slot)} if call.tool.rules.writes else set())
        message.artifact = {"run_id": run.record.id, "writes": sorted(writes)}
        return message

    def _ahead(self) -> list[tuple[int, Tool]]:
        """The turn's earlier calls that must come first. Only reads run together."""
        earlier = enumerate(self.exchange.turns[0].calls[: self.exchange.call_index])
        return [
            (index, tool)
            for index, call in earlier
            if (tool := self.by_name.get(call["name"])) and (tool.rules.writes or self.tool.rules.writes)
        ]

    async def _wait_for(self, run: ActiveRun, other: Arrival, index: int, tool: Tool) -> None:
        """It may never come, if middleware has answered it, or it was made before an interrupt."""
        where = run.record.key, tool.name, VISIT, calls_at(VISIT, self._position(index))
        if not other.came.is_set() and not await run.database.read(calls.has_any, *where):
            with suppress(TimeoutError):
                await asyncio.wait_for(other.came.wait(), ARRIVAL_SECONDS)
        if other.came.is_set():
            await other.left.wait()

    def _prefix(self, turn: ModelTurn | None = None) -> str:
        """Agents in different subgraphs may work on the same message."""
        graph = digest(self.caller.origin.graph if self.caller.origin else "")[:6]
        return f"{graph}.{turn.name}." if turn else f"{graph}."

    def _position(self, index: int) -> str:
        return f"{self._prefix(self.exchange.turns[0])}{index}"

    def _call(self, run: ActiveRun, tool: Tool, doubt: Reason | None) -> Call:
        turns = (
            Turn(
                slot_at(VISIT, self._prefix(turn)),
                [(each, call["args"]) for call in turn.calls if (each := self.by_name.get(call["name"]))],
            )
            for turn in self.exchange.turns
        )
        reruns = repeated_turn(next(turns), turns)
        place = Place(
            NODE, VISIT, self.key, reruns=reruns, config=self.config, call_id=self.call_id, doubt=doubt
        )
        return outside.new_call(run, place, tool, self.args, outside.MessageScope(run.record.input))

    def _look_back(
        self, tx: Transaction, run: RunRecord, ahead: list[tuple[int, Tool]]
    ) -> tuple[frozenset[str], Reason | None, list[str]]:
        """The tools with an open approval, any reason to doubt a write, and the requests of the calls ahead."""
        unanswered, places = (
            outside.unanswered(tx, run.key),
            [calls_at(VISIT, self._position(n)) for n, _ in ahead],
        )
        asked = requests.of_run(tx, run.key) if ahead and self.tool.rules.writes else []
        blocking = [
            each.id for each in asked if each.decision is None and each.slot.startswith(tuple(places))
        ]
        unseen = self._unseen(ledger.of_run(tx, run.key)) + ledger.in_doubt_earlier(tx, run, self.tool.name)
        return unanswered, Reason("unseen_write", {"write": str(unseen[-1])}) if unseen else None, blocking

    def _unseen(self, writes: list[Write]) -> list[Write]:
        """A crash, or going back in time, can leave a model unaware of a write. It may then ask in other words."""
        seen, turn = self._writes_seen(), self.exchange.turns[0]
        siblings = {
            (self._position(index), tool.name)
            for index, call in enumerate(turn.calls)
            if index != self.exchange.call_index and (tool := self.by_name.get(call["name"]))
        }
        ours = [
            w
            for w in writes
            if w.slot.startswith(slot_at(VISIT, self._prefix())) and paths_along(w.slot) == [""]
        ]
        known = {
            w.slot
            for w in ours
            if _mark(w.slot) in seen or (Part.all_in(w.slot)[0].position, w.tool) in siblings
        }
        known |= {write.repeats for write in ours if write.repeats and write.slot in known}
        return [write for write in ours if write.state in ("started", "done") and write.slot not in known]

    def _writes_seen(self) -> set[str]:
        """Each answer lists the writes so far, so that older messages can be trimmed away."""
        lists = (
            each.get("writes")
            for each in self.exchange.receipts
            if isinstance(each, dict) and "run_id" in each
        )
        return {str(mark) for marks in lists if isinstance(marks, list) for mark in marks}

    async def _answerer(self, run: ActiveRun, pause: Pause) -> Answerer:
        """A turn's calls may share one interrupt, and LangGraph hands them all of its earlier answers again."""
        turn, caller = self.exchange.turns[0], self.caller
        asked = await run.database.read(requests.of_run, run.record.key)
        in_turn = {each.id for each in asked if each.slot.startswith(slot_at(VISIT, self._prefix(turn)))}
        is_alone = in_turn == set(pause.request_ids) and all(
            call["name"] in self.by_name for call in turn.calls
        )
        return Answerer(caller.identity, caller.is_named, caller.is_in_a_subgraph, may_omit_ids=is_alone)


def _mark(slot: str) -> str:
    return digest(slot)[:8]
