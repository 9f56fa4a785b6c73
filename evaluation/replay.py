"""A stored run as a scenario, and playing that again to see where a flow now does something else."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from handrail.compiler.passes import Compiled
from handrail.core.errors import ConflictError, InputError
from handrail.core.reasons import Reason
from handrail.core.runs import AT_REST, Request, Status
from handrail.core.slots import node_of
from handrail.evaluation.expectations import observed
from handrail.evaluation.playing import once_rules, play
from handrail.evaluation.scenarios import Scenario
from handrail.evaluation.trace import Happening, Trace
from handrail.models.wire import text_of
from handrail.nodes.answers import read_arguments
from handrail.nodes.log import CallEntry, FailureEntry, ModelEntry
from handrail.nodes.plan import Agent, Plan
from handrail.storage import business_keys
from handrail.storage.requests import EXPIRED, VOID, RequestRecord
from handrail.tools.builtin import ASK_HUMAN
from handrail.tools.tool import Tool

_WHOLE = AT_REST - {Status.CANCELLED}
_KEY_TAKEN = ("key_taken", "key_used", "key_in_doubt")
_IN_THREAD = ("done_in_thread", "maybe_done_in_thread")
_SIMILAR = ("similar_key", "similar_own_key")


@dataclass(frozen=True)
class Replay:
    same: list[str]
    """What both did, up to the first difference."""
    recorded: str | None = None
    replayed: str | None = None
    why: str | None = None

    @property
    def differs(self) -> bool:
        return self.recorded is not None


async def replay(compiled: Compiled, recording: Trace) -> Replay:
    played = await play(compiled, as_scenario(recording, compiled.plan), "none")
    before, now = recording.sentences(), played.trace.sentences()
    if recording.run.status not in _WHOLE:  # it was stopped from outside, or goes on
        before = before[:-1]
        now = now[: len(before)]
    for index, (recorded, replayed) in enumerate(zip_longest(before, now, fillvalue="nothing more")):
        if recorded != replayed:
            causes = [each.cause() for each in played.trace.happenings if each.sentence()]
            why = causes[index] if index < len(causes) else next(iter(played.problems), None)
            why = "; ".join(filter(None, [why, *played.stubs.unreachable.values()]))
            return Replay(before[:index], recorded, replayed, why or None)
    return Replay(before)


def require_whole(recording: Trace, outcome: Replay) -> None:
    """Only such a run makes a scenario that passes."""
    if outcome.differs:
        raise ConflictError(
            "the run was not saved, since its replay differs; without --save, this shows where"
        )
    if recording.run.status not in _WHOLE:
        raise ConflictError(f"the run was not saved, since it is {recording.run.status}")


def as_scenario(trace: Trace, plan: Plan) -> Scenario:
    record, who = trace.record, trace.record.identity
    if record.direct:
        raise InputError(
            f"run {record.id} was made through flow.graph, a gate, Studio or MCP, so it has no recording here"
        )
    given = {
        "name": record.id,
        "input": record.input,
        "tenant": who.tenant,
        "user": who.user,
        "permissions": sorted(who.permissions),
        "claims": who.claims,
        "already": _already(trace, plan),
        "model": _turns(trace, plan),
        "tools": _stubs(trace, plan),
        "people": _answers(trace),
    }
    kept = {key: value for key, value in given.items() if value or key == "input"}
    return Scenario.model_validate(kept | {"expect": observed(trace)})


def _turns(trace: Trace, plan: Plan) -> dict[str, list[dict[str, Any]]]:
    turns: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    names = {(each.entry["visit"], each.entry.get("id")): each.entry["tool"] for each in trace.calls}
    for each in trace.happenings:
        entry = each.entry
        if entry["kind"] == "model":
            turns[each.node].append(_turn(entry, names))
        elif entry["kind"] == "failure" and (is_the_models(entry) or _was_an_agents(entry, plan)):
            *_, reason = Reason.stored(entry, entry["message"]).chain()
            text = reason.values.get("text")
            turns[each.node].append({"fail": "fails"} if entry["retryable"] else {"refuse": text})
    return turns


def is_the_models(entry: FailureEntry) -> bool:
    """Not a failure that came up from a sub-flow or an item, which has an entry of its own."""
    node = node_of(entry["visit"])
    reason = next(r for r in Reason.stored(entry, entry["message"]).chain() if r.code != "fallback_spent")
    return reason.code in ("model_failed", "model_refused") and reason.values["node"] == node


def _was_an_agents(entry: FailureEntry, plan: Plan) -> bool:
    """For an entry of release 0.1.0, which has no code."""
    node = node_of(entry["visit"])
    agents = (each.name for member in plan.family() for each in member.workers() if isinstance(each, Agent))
    return "code" not in entry and entry["trigger"] == "agent_error" and node in agents


def _turn(entry: ModelEntry, names: dict[tuple[Any, Any], Any]) -> dict[str, Any]:
    calls = []
    for call in entry["message"].get("tool_calls", ()):
        name, text = call["function"]["name"], call["function"]["arguments"]
        args = read_arguments(text, False)
        calls.append(
            {names.get((entry["visit"], call["id"])) or name: args if isinstance(args, dict) else text}
        )
    turn: dict[str, Any] = (
        {"say": text} if (text := text_of(entry["message"]["content"])) or not calls else {}
    )
    if len(calls) == 1 and isinstance(calls[0].get("final_answer"), dict) and "signature" not in entry:
        turn["result"] = calls.pop()["final_answer"]
    return (
        turn
        | ({"calls": calls} if calls else {})
        | {k: v for k, v in entry.items() if k in ("cut_off", "tokens", "fallback")}
    )


def _stubs(trace: Trace, plan: Plan) -> dict[str, list[dict[str, Any]]]:
    own = (tool for member in plan.family() for tool in member.registry.tools.values())
    inside = {
        tool.name for tool in own if isinstance(tool, Tool) and (tool.flow or tool.source == ASK_HUMAN.source)
    }
    stubs: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for each in trace.happenings:
        entry = each.entry
        if entry["kind"] == "request" and (request := entry["record"].request).kind == "outcome_unknown":
            stubs[str(request.tool)].append({"args": request.args, "crash": True})
        elif entry["kind"] == "call" and entry["tool"] and each.has_run and entry["tool"] not in inside:
            result = entry["result"]
            outcome = {"data": result["data"]} if result["success"] else {"error": result["error"]}
            stubs[entry["tool"]].append(
                {"args": entry["args"], **({"crash": True} if "transient" in entry else outcome)}
            )
    known = {name for member in plan.family() for name in stubs if member.registry.declared(name)}
    return {name: found for name, found in stubs.items() if name in known}


def _answers(trace: Trace) -> list[dict[str, Any]]:
    records: list[RequestRecord] = [each.entry["record"] for each in trace.requests]
    answers: list[dict[str, Any]] = []
    for record in (record for record in records if record.decision not in (None, VOID)):
        request = record.request
        decided = {"decision": record.decision, "by": record.decided_by}
        answer: dict[str, Any] = {"decision": "expire"} if record.decision == EXPIRED else decided
        answer |= {"for": request.tool or request.node} | ({"args": request.args} if request.args else {})
        answers.append(answer | ({} if record.value is None else {"value": record.value}))
    return answers + [{"decision": "resume"}] * trace.record.resumptions


def _already(trace: Trace, plan: Plan) -> list[dict[Any, Any]]:
    """Writes of other runs that this one came up against."""

    def keys_of(call: Happening[CallEntry]) -> set[str]:
        tenant, tool = trace.record.identity.tenant, str(call.entry["tool"])
        return {
            key.exact
            for key in business_keys.keys_of(tenant, tool, once_rules(plan, tool), call.entry["args"] or {})
        }

    def respelled(request: Request) -> dict[str, Any]:
        names = {name for rule in once_rules(plan, str(request.tool)) for name in rule}
        return {
            k: f"{v} " if k in names and isinstance(v, str) else v for k, v in (request.args or {}).items()
        }

    own = {key for each in trace.calls if each.has_run and not each.cause() for key in keys_of(each)}
    # A refusal of release 0.1.0 has no code, so it may have been for a key.
    refused = (
        each
        for each in trace.calls
        if each.entry.get("verdict") == "refused" and each.entry.get("code") in (*_KEY_TAKEN, None)
    )
    asked = [each.entry["record"].request for each in trace.requests]
    return [
        *({each.entry["tool"]: each.entry["args"]} for each in refused if keys_of(each) - own),
        *({request.tool: request.args} for request in asked if request.code in _IN_THREAD),
        *({request.tool: respelled(request)} for request in asked if request.code in _SIMILAR),
    ]
