"""An agent's tool node: the calls of one model turn, reads together and writes in order."""

from itertools import count
from typing import Any

from handrail.core.data import digest
from handrail.core.loops import all_of
from handrail.core.narrowing import masked, visible_data
from handrail.core.runs import Status
from handrail.core.signals import Failure, Pause
from handrail.core.tracing import span
from handrail.nodes import limits
from handrail.nodes.agent import think
from handrail.nodes.answers import read_arguments
from handrail.nodes.journal import Visit
from handrail.nodes.plan import Agent
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.state import LogEntry
from handrail.nodes.toolbox import Toolbox, toolbox_for
from handrail.nodes.update import Update
from handrail.storage.precedents import Rerun
from handrail.tools import gate
from handrail.tools.call import Call
from handrail.tools.presentation import present
from handrail.tools.tool import Tool, failed, succeeded

Proposal = tuple[str, Call | LogEntry]
"""The provider's id, and the call, or else the ready answer to something that is not one."""


async def act(agent: Agent, update: Update, visit: Visit) -> str | None:
    frame, repeats = update.frame, update.frame.plan.limits.max_repeats
    update.announce(visit)
    proposals = _unanswered(await toolbox_for(agent, frame, visit), update, visit)
    if visit.streak > repeats and not visit.mistakes:
        names = ", ".join(call.tool.name for _, call in proposals if isinstance(call, Call))
        raise Failure(
            "loop",
            f"{agent.name} made the same call ({names}) more than max_repeats ({repeats}) times in a row",
        )
    await limits.check_spending(frame)
    done = 0
    while done < len(proposals):
        await limits.seconds_left(frame)
        batch = _next_batch(proposals, done)
        if done and not _writes(batch[0][1]):
            await frame.run.lease.renew()  # a write's intent would notice a cancellation; a read must ask
        done += len(batch)
        answers = await all_of([_answer(call) for _, call in batch])
        for (call_id, _), answer in zip(batch, answers, strict=True):
            if isinstance(answer, dict):
                update.record(visit, "call", id=call_id, **answer)
                if "unknown" in answer:
                    frame.audit("refusal", agent.name, "(no such tool)", "refused")
        if failures := [answer for answer in answers if isinstance(answer, Failure)]:
            raise failures[0]
        if waiting := [id_ for answer in answers if isinstance(answer, Pause) for id_ in answer.request_ids]:
            raise Pause(*waiting, *await _ask_ahead(proposals, done))
    frame.become(Status.OBSERVING)
    if (
        update.may_take_two
        and proposals
        and all(isinstance(call, Call) and call.has_intent for _, call in proposals)
    ):
        return await think(agent, update, visit)  # the ledger has these results, so they need no checkpoint
    return agent.name


def _unanswered(toolbox: Toolbox, update: Update, visit: Visit) -> list[Proposal]:
    turn = next(entry for entry in reversed(visit.transcript) if entry["kind"] == "model")
    scope, open_ids = VisitScope(update.frame, visit), {call["id"] for call in visit.unanswered}
    proposals: list[Proposal] = []
    rerun = _repeated_turn(toolbox, update.frame.path, visit)
    for position, proposed in enumerate(turn["message"]["tool_calls"]):
        if proposed["id"] in open_ids:
            name = proposed["function"]["name"]
            args = read_arguments(proposed["function"]["arguments"], "cut_off" in turn)
            if tool := toolbox.by_name.get(name):
                call = Call(scope, update.frame.plan, tool, f"{visit.turns}.{position}", args, rerun=rerun)
                proposals.append((proposed["id"], call))
            else:
                proposals.append((proposed["id"], {"tool": None, **_not_a_tool(toolbox, name, args)}))
    return proposals


def _repeated_turn(toolbox: Toolbox, path: str, visit: Visit) -> Rerun | None:
    """Set if the latest turn begins by making again all that the last turn with writes did."""

    def writes_of(turn: LogEntry) -> list[str]:
        """With the reads between them, which may be why they are made."""
        functions = [call["function"] for call in turn["message"].get("tool_calls", ())]
        writing = [index for index, each in enumerate(functions) if each["name"] in toolbox.writes]
        return [
            digest(tool.name, _comparable(tool, each["arguments"]))
            for each in (functions[writing[0] : writing[-1] + 1] if writing else ())
            if (tool := toolbox.by_name.get(each["name"]))
        ]

    turns = (entry for entry in reversed(visit.transcript) if entry["kind"] == "model")
    if len((latest := next(turns))["message"]["tool_calls"]) > 1 and (now := writes_of(latest)):
        for number, turn in zip(count(visit.turns - 1, -1), turns):
            if earlier := writes_of(turn):
                prefix = f"{path}{visit.id}/"
                is_repeated = now[: len(earlier)] == earlier
                return Rerun(f"{prefix}{visit.turns}.", (f"{prefix}{number}.",)) if is_repeated else None
    return None


def _comparable(tool: Tool, text: str) -> Any:
    """An argument that is left out is the same as its default."""
    args, fields = read_arguments(text, False), tool.arguments.schema.get("properties", {})
    defaults = {
        name: field["default"]
        for name, field in fields.items()
        if isinstance(field, dict) and "default" in field
    }
    return defaults | args if isinstance(args, dict) else text


def _not_a_tool(toolbox: Toolbox, name: str, args: Any) -> LogEntry:
    if name == toolbox.opener_name:
        for group, names in toolbox.groups.items():
            if isinstance(args, dict) and args.get("group") == group.name:
                return {
                    "result": succeeded(f"You now have: {toolbox.wire_names(names)}."),
                    "opened": group.name,
                }
        error = f"There is no such group; choose from: {', '.join(group.name for group in toolbox.groups)}."
    elif name == toolbox.answer_name:
        error = f"That answer came before the results of your other calls; read them, then call {name} on its own."
    else:
        error = f"You have no tool named {name[:100]!r}; your tools are: {toolbox.wire_names()}."
        return {"result": failed(error), "mistake": True, "unknown": name[:100]}
    return {"result": failed(error), "mistake": True}


def _next_batch(proposals: list[Proposal], start: int) -> list[Proposal]:
    end = start
    while end < len(proposals) and not _writes(proposals[end][1]):
        end += 1
    return proposals[start : max(end, start + 1)]


def _writes(call: Call | LogEntry) -> bool:
    return isinstance(call, Call) and call.tool.rules.writes


async def _answer(call: Call | LogEntry) -> LogEntry | Pause | Failure:
    try:
        return await make_call(call) if isinstance(call, Call) else call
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


async def make_call(call: Call) -> LogEntry:
    """Put a call through the gate, and describe it for the log."""
    name = call.tool.name
    with span("execute_tool", name) as attributes:
        outcome = await gate.call_tool(call)
        attributes |= {
            "gen_ai.agent.name": call.node,
            "error.type": None if outcome.result["success"] else outcome.verdict,
        }
    result = {key: outcome.result[key] for key in ("success", "data", "error")}
    visible = {"args": masked(outcome.args, call.hidden)} if call.hidden and outcome.args else {}
    if (data := visible_data(outcome.result, call.fields)) is not result["data"]:
        visible["data"] = data
    call.emit(
        "tool_finished", visible, args=outcome.args, outcome=outcome.verdict, note=outcome.note, **result
    )
    optional = {
        "shown": await present(call, outcome),
        "visible": visible,
        "omitted": call.omitted if call.checked else None,
        "verdict": None if outcome.verdict in ("ok", "failed") else outcome.verdict,
        "mistake": outcome.mistake,
        "transient": outcome.transient,
    }
    return {"tool": name, "args": outcome.args, "result": result} | {k: v for k, v in optional.items() if v}
