"""A thread's earlier runs, as one agent remembers them: what was asked, its own calls, and the answer."""

import threading
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache

from handrail.checkpointers.saver import SqlSaver
from handrail.core.data import digest
from handrail.core.expressions import as_text
from handrail.core.runs import Status
from handrail.nodes.journal import Journal
from handrail.nodes.log import TranscriptEntry
from handrail.nodes.prompts import as_message
from handrail.nodes.window import Block, Message
from handrail.storage import runs
from handrail.storage.database import Database
from handrail.storage.runs import RunRecord

CACHED_TOKENS = 5_000_000
TOO_LONG = Block.of(
    [
        {"role": "user", "content": "[This exchange is too long to show.]"},
        {"role": "assistant", "content": "[Not shown.]"},
    ]
)


class Conversations:
    def __init__(self, database: Database, saver: SqlSaver) -> None:
        self._database, self._saver = database, saver
        self._lock = threading.Lock()
        # An earlier run has ended, so it never changes. Each is kept with and without its tool traffic.
        self._cache: LRUCache[tuple[str, str, str], tuple[Block, Block]] = LRUCache(
            CACHED_TOKENS, lambda blocks: min(blocks[0].tokens + 100, CACHED_TOKENS)
        )

    async def before(self, run: RunRecord, agent: str, room: int) -> list[Block]:
        """The latest that fit, oldest first."""
        blocks, half = list[Block](), room // 2
        for key in await self._database.read(runs.earlier_in_thread, run) if run.thread else ():
            whole, brief = await self._recall(key, run.flow_name, agent)
            # One huge message must not hide all that came before it.
            choices = (whole, brief, TOO_LONG) if brief.tokens > half else (whole, brief)
            block = next((block for block in choices if block.tokens <= room), None)
            if block is None:
                break
            blocks.append(block)
            room -= block.tokens
        return blocks[::-1]

    async def _recall(self, key: str, flow_name: str, agent: str) -> tuple[Block, Block]:
        with self._lock:
            if blocks := self._cache.get((key, flow_name, agent)):
                return blocks
        run = await self._database.read(runs.get, key)
        answer = as_text((run.outcome | run.outcome.get("visible", {})).get("output"))
        if run.status != Status.COMPLETED:
            answer = f"[This request ended as {run.status}. Some of it may have been carried out.]"
        asked, answered = (
            {"role": "user", "content": as_text(run.input)},
            {"role": "assistant", "content": answer},
        )
        traffic = _traffic(key, await self._saver.values(key), agent) if run.flow_name == flow_name else []
        blocks = Block.of([asked, *traffic, answered]), Block.of([asked, answered])
        with self._lock:
            self._cache[key, flow_name, agent] = blocks
        return blocks


def in_messages(messages: Sequence[Any], room: int) -> list[Block]:
    """The same from a graph's `messages`, up to the last of the user's, which is the run's own input."""
    blocks, answers, is_own = list[Block](), list[str](), True
    for message in reversed(messages):
        if message.type == "ai" and message.text:
            answers.insert(0, str(message.text))
        elif message.type == "human":
            if not is_own:
                answer = (
                    "\n\n".join(answers) or "[This was not answered. Some of it may have been carried out.]"
                )
                block = Block.of(
                    [{"role": "user", "content": str(message.text)}, {"role": "assistant", "content": answer}]
                )
                block = TOO_LONG if block.tokens > room and not blocks else block
                if (room := room - block.tokens) < 0:
                    break
                blocks.append(block)
            answers, is_own = [], False
    return blocks[::-1]


def _traffic(run_key: str, state: dict[str, Any], agent: str) -> list[Message]:
    journal, turns = Journal(), list[list[TranscriptEntry]]()
    journal.catch_up(state.get("log", []))
    for entry in (
        entry
        for visit in journal.visits.values()
        if visit.node == agent
        for entry in visit.transcript.entries
    ):
        if entry["kind"] == "model":
            turns.append([])
        turns[-1].append(entry)
    messages = []
    for number, (turn, *answers) in enumerate(turns):
        # Only turns that called tools and got every result. Ids are made anew, as providers reuse them.
        if "signature" in turn and len(answers) == len(calls := as_message(turn)["tool_calls"]):
            ids = {call["id"]: digest(run_key, number, call["id"])[:9] for call in calls}
            renamed = [call | {"id": ids[call["id"]]} for call in calls]
            messages.append(as_message(turn) | {"tool_calls": renamed})
            messages += [
                told | {"tool_call_id": ids[told["tool_call_id"]]} for told in map(as_message, answers)
            ]
    return messages
