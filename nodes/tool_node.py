"""An agent's tool node: the calls of one model turn, reads together and writes in order."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from handrail.core.loops import all_of
from handrail.core.reasons import Reason
from handrail.core.runs import Status
from handrail.core.signals import Failure, Pause
from handrail.core.slots import slot_at
from handrail.nodes import limits
from handrail.nodes.answers import read_arguments
from handrail.nodes.calls import make_call, new_call
from handrail.nodes.log import CallEntry
from handrail.nodes.plan import Agent
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.toolbox import Toolbox, toolbox_for
from handrail.nodes.update import Update
from handrail.nodes.visit import Visit
from handrail.tools import gate
from handrail.tools.call import Call
from handrail.tools.reruns import Turn, repeated_turn
from handrail.tools.tool import failed, succeeded

Proposal = tuple[str, Call | CallEntry]
"""The provider's id, and the call, or else the ready answer to something that is not one."""


async def call_tools(agent: Agent, update: Update, visit: Visit) -> str | None:
    frame, repeats = update.frame, update.frame.plan.limits.max_repeats
    update.announce(visit)
    proposals = _unanswered(await toolbox_for(agent, frame, visit), update, visit)
    if (counts := visit.transcript.counts).streak > repeats and not counts.mistakes:
        names = [call.tool.name for _, call in proposals if isinstance(call, Call)]
        raise Failure("loop", Reason("call_loop", {"node": agent.name, "tools": names, "limit": repeats}))
    await limits.check_spending(frame)
    done = 0
    while done < len(proposals):
        await limits.seconds_left(frame)
        batch = _next_batch(proposals, done)
        if done and not _writes(batch[0][1]):
            await frame.run.lease.renew()  # a write's intent would notice a cancellation; a read must ask
        done += len(batch)
        answers = await all_of([_answer(visit, call) for _, call in batch])
        for (call_id, _), answer in zip(batch, answers, strict=True):
            if isinstance(answer, dict):
                update.add({**answer, "id": call_id})
                if "unknown" in answer:
                    frame.audit("refusal", agent.name, "(no such tool)", "refused")
        if failures := [answer for answer in answers if isinstance(answer, Failure)]:
            raise failures[0]
        if waiting := [id_ for answer in answers if isinstance(answer, Pause) for id_ in answer.request_ids]:
            raise Pause(*waiting, *await _ask_ahead(proposals, done))
    frame.become(Status.OBSERVING)
    return agent.name


def _unanswered(toolbox: Toolbox, update: Update, visit: Visit) -> list[Proposal]:
    turn, number = visit.transcript.turns[-1], len(visit.transcript.turns)
    scope, open_ids = VisitScope(update.frame, visit), {call["id"] for call in visit.transcript.unanswered}
    proposals: list[Proposal] = []
    turns = _turns(toolbox, update.frame.path, visit)
    reruns = repeated_turn(next(turns), turns) if len(turn["message"]["tool_calls"]) > 1 else ()
    for position, proposed in enumerate(turn["message"]["tool_calls"]):
        if proposed["id"] in open_ids:
            name = proposed["function"]["name"]
            args = read_arguments(proposed["function"]["arguments"], "cut_off" in turn)
            if tool := toolbox.by_name.get(name):
                call = new_call(
                    update,
                    scope,
                    update.frame.plan,
                    tool,
                    f"{number}.{position}",
                    args,
                    reruns,
                    proposed["id"],
                )
                proposals.append((proposed["id"], call))
            else:
                proposals.append((proposed["id"], _not_a_tool(toolbox, visit, name, args)))
    return proposals


def _turns(toolbox: Toolbox, path: str, visit: Visit) -> Iterator[Turn]:
    """Latest first."""
    turns = visit.transcript.turns
    for number, entry in zip(count(len(turns), -1), reversed(turns)):
        calls = [
            (tool, read_arguments(call["function"]["arguments"], False))
            for call in entry["message"].get("tool_calls", ())
            if (tool := toolbox.by_name.get(call["function"]["name"]))
        ]
        yield Turn(slot_at(path + visit.id, f"{number}."), calls)


def _not_a_tool(toolbox: Toolbox, visit: Visit, name: str, args: Any) -> CallEntry:
    def answered(result: dict[str, Any]) -> CallEntry:
        return CallEntry(kind="call", visit=visit.id, tool=None, result=result)

    if name == toolbox.opener_name:
        for group, names in toolbox.groups.items():
            if isinstance(args, dict) and args.get("group") == group.name:
                result = succeeded(f"You now have: {toolbox.wire_names(names)}.")
                return {**answered(result), "opened": group.name}
        error = f"There is no such group; choose from: {', '.join(group.name for group in toolbox.groups)}."
    elif name == toolbox.answer_name:
        error = f"That answer came before the results of your other calls; read them, then call {name} on its own."
    else:
        reason = Reason("no_such_tool", {"name": name[:100], "tools": toolbox.wire_names()})
        return {
            **answered(failed(str(reason))),
            "mistake": True,
            "unknown": name[:100],
            "code": reason.code,
            "values": reason.values,
        }
    return {**answered(failed(error)), "mistake": True}


def _next_batch(proposals: list[Proposal], start: int) -> list[Proposal]:
    end = start
    while end < len(proposals) and not _writes(proposals[end][1]):
        end += 1
    return proposals[start : max(end, start + 1)]


def _writes(call: Call | CallEntry) -> bool:
    return isinstance(call, Call) and call.tool.rules.writes


async def _answer(visit: Visit, call: Call | CallEntry) -> CallEntry | Pause | Failure:
    try:
        return await make_call(visit, call) if isinstance(call, Call) else call
    except (Pause, Failure) as stop:
        return stop


async def _ask_ahead(proposals: list[Proposal], start: int) -> list[str]:
    request_ids = []
    seen = {call.digest for _, call in proposals[:start] if isinstance(call, Call)}
    for _, call in proposals[start:]:
        if isinstance(call, Call) and call.digest not in seen:
            seen.add(call.digest)
            request_ids += await gate.ask_ahead(call)
    return request_ids
