"""A chat model that plays a scenario's turns."""

from collections import Counter
from typing import Any

from handrail.core.reasons import Reason
from handrail.core.signals import Failure
from handrail.core.slots import Part
from handrail.evaluation.scenarios import Turn
from handrail.evaluation.script import reply_to
from handrail.models.interface import ModelError, Reply
from handrail.models.settings import ModelPlan
from handrail.models.verbatim import UNALTERED, CallContext, VerbatimChatModel
from handrail.models.wire import read_reply

SCRIPTED = "scripted"


def label(node: str, path: str) -> str:
    """A node, with the index of each `for_each` item that it is in: `refunder[2]`."""
    return node + "".join(f"[{part.item}]" for part in Part.all_in(path) if part.item is not None)


class ScriptedModel(VerbatimChatModel):
    def __init__(self, plan: ModelPlan, turns: dict[str, list[Turn]], taken: Counter[str]) -> None:
        """`taken` counts each agent's turns, and is shared by all the models of a run."""
        super().__init__(**UNALTERED)
        self._plan, self._turns, self._taken = plan, turns, taken

    @property
    def names(self) -> tuple[str, str]:
        return SCRIPTED, SCRIPTED

    @property
    def _llm_type(self) -> str:
        return SCRIPTED

    async def complete(self, request: dict[str, Any], context: CallContext, run_manager: Any = None) -> Reply:
        who = label(context.agent, context.path)
        turns = self._turns.get(who, self._turns.get(context.agent, []))
        if self._taken[who] >= len(turns):
            raise Failure("abort", Reason("no_turn", {"node": who}))
        turn = turns[self._taken[who]]
        if turn.fallback not in (None, self._plan.name) and self._plan.fallback:
            raise ModelError("fails, as the script says")
        self._taken[who] += 1
        if turn.fail is not None:
            reason = Reason("model_failed", {"node": context.agent, "problem": turn.fail})
            raise Failure("agent_error", reason, retryable=True)
        return read_reply(reply_to(turn.model_dump(exclude_unset=True), request))
