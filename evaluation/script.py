"""A model that follows a script. Nothing uses it unless it is started by name."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from handrail.evaluation.names import flow_for, holds_scenarios

log = logging.getLogger("handrail")

_WIRE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
ChatRequest = dict[str, Any]
Turn = dict[str, Any] | Callable[[ChatRequest], dict[str, Any]]
"""One of `calls: [{tool: arguments}]`, `result: {...}`, `say: text`, `status: 503` or `message: {...}`.

Any may add `delay` in seconds, `cut_off`, `finish_reason` and `tokens`. Arguments given as text are sent as
they are.
"""


class Rejected(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(eq=False)
class Part:
    """What the model does for one agent. The last turn repeats."""

    prompt: str
    """A phrase of the agent's system prompt."""
    turns: list[Turn]
    message: str = ""
    """A phrase of the task that the agent is given."""
    needs: str = ""
    """A pattern that every tool result must hold, or the request is refused."""
    in_order: bool = False
    """Count requests. Otherwise the turn follows from the request itself, so runs can share a script."""


@dataclass
class Script:
    parts: list[Part]
    _asked: Counter[Part] = field(default_factory=Counter)

    @classmethod
    def load(cls, path: str | Path) -> "Script":
        if holds_scenarios(Path(path)):
            return cls(list(_parts_of_scenarios(Path(path))))
        return cls([Part(**part) for part in yaml.safe_load(Path(path).read_bytes())])

    def turn(self, request: ChatRequest) -> dict[str, Any]:
        _refuse_what_providers_refuse(request)
        messages = request["messages"]
        task = next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
        for part in self.parts:
            if part.prompt in messages[0]["content"] and part.message in task:
                if part.needs and not all(
                    re.search(part.needs, str(m["content"])) for m in messages if m["role"] == "tool"
                ):
                    raise Rejected(400, "a tool result is not as the script needs it")
                taken = self._asked[part] if part.in_order else _turns_taken(messages)
                self._asked[part] += 1
                turn = part.turns[min(taken, len(part.turns) - 1)]
                return turn(request) if callable(turn) else turn
        raise Rejected(400, "the script has no part for this agent and task")


def _parts_of_scenarios(path: Path) -> Iterator[Part]:
    """A request does not name its agent, so that is told by the longest fixed piece of its prompt."""
    from handrail.compiler.language.templates import Template
    from handrail.compiler.passes import compile_plan
    from handrail.core.expressions import as_text
    from handrail.evaluation.files import read_scenarios
    from handrail.nodes.plan import Agent

    plan, phrases = compile_plan(flow_for(path)).plan, {}
    for node in (node for member in plan.family() for node in member.workers()):
        if isinstance(node, Agent) and isinstance(node.system, Template):
            pieces = (piece.strip() for piece in node.system.pieces if isinstance(piece, str))
            phrases[node.name] = max(pieces, key=len, default="")
    for scenario in read_scenarios(path, plan):
        cue = as_text(scenario.input) if scenario.cue is None else scenario.cue
        for label in scenario.model:
            if label.endswith("]"):
                log.warning(
                    "'%s': %s is not served, as a request does not number its item", scenario.name, label
                )
        for agent in filter(phrases.__contains__, scenario.model):
            yield Part(
                phrases[agent], [turn.model_dump(exclude_unset=True) for turn in scenario.model[agent]], cue
            )


def _turns_taken(messages: list[dict[str, Any]]) -> int:
    """Tool-calling replies since the last user message, so earlier runs of a thread do not count."""
    since = takewhile(lambda message: message["role"] != "user", reversed(messages))
    return sum(bool(message.get("tool_calls")) for message in since)


def _offered(request: ChatRequest) -> list[str]:
    return [tool["function"]["name"] for tool in request.get("tools", [])]


def _offered_as(name: str, request: ChatRequest) -> str:
    """A name that is not offered plainly goes as it is, which an agent also understands."""
    return name.replace(".", "_") if name.replace(".", "_") in _offered(request) else name


def _refuse_what_providers_refuse(request: ChatRequest) -> None:
    names = _offered(request)
    if len(set(names)) != len(names) or not all(map(_WIRE_NAME.fullmatch, names)):
        raise Rejected(400, f"illegal or repeated tool name in {names}")
    owed: list[str] = []
    messages: list[dict[str, Any]] = [*request["messages"], {"role": "assistant"}]
    for message in messages:
        if message["role"] == "tool" and message["tool_call_id"] in owed:
            owed.remove(message["tool_call_id"])
        elif owed or message["role"] == "tool":
            raise Rejected(400, "tool calls and their results do not pair up")
        else:
            owed = [call["id"] for call in message.get("tool_calls") or ()]
            if not all(owed) or not all(map(_is_legal, message.get("tool_calls") or ())):
                raise Rejected(400, "an earlier tool call has no id, an illegal name or unreadable arguments")


def _is_legal(call: dict[str, Any]) -> bool:
    with suppress(ValueError):
        is_object = isinstance(json.loads(call["function"]["arguments"]), dict)
        return is_object and bool(_WIRE_NAME.fullmatch(call["function"]["name"]))
    return False


def reply_to(turn: dict[str, Any], request: ChatRequest) -> dict[str, Any]:
    """The turn as a chat completion."""
    message = turn.get("message") or _message(turn, request)
    ending = "length" if turn.get("cut_off") else "tool_calls" if message.get("tool_calls") else "stop"
    choice = {"index": 0, "message": message, "finish_reason": turn.get("finish_reason", ending)}
    counts = dict(zip(("prompt_tokens", "completion_tokens"), turn.get("tokens") or (), strict=False))
    return {"choices": [choice], "usage": counts}


def _message(turn: dict[str, Any], request: ChatRequest) -> dict[str, Any]:
    calls: list[tuple[str, Any]] = [pair for call in turn.get("calls", ()) for pair in call.items()]
    text = turn.get("say")
    if "result" in turn and "final_answer" in _offered(request):
        calls.append(("final_answer", turn["result"]))
    elif "result" in turn:
        text = json.dumps(turn["result"])
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if "refuse" in turn:
        message["refusal"] = turn["refuse"]
    for position, (name, arguments) in enumerate(calls):
        function = {
            "name": _offered_as(name, request),
            "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments or {}),
        }
        made = {"id": f"call_{len(request['messages'])}_{position}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(made)
    return message
