"""A chat model that plays a scenario's turns."""

import re
from collections import Counter
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult

from handrail.core.signals import Failure
from handrail.evaluation.scenarios import Turn
from handrail.evaluation.script import reply_to
from handrail.models.interface import ModelError
from handrail.models.messages import to_openai
from handrail.models.settings import ModelPlan
from handrail.models.verbatim import UNALTERED, VerbatimChatModel, chat_result, take_call_context
from handrail.models.wire import read_reply

NO_TURN = "asks its model for a turn that is not in the script"
SCRIPTED = "scripted"


def label(node: str, path: str) -> str:
    """A node, with the index of each `for_each` item that it is in: `refunder[2]`."""
    return node + "".join(re.findall(r"(\[\d+\])>", path))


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

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        context = take_call_context()
        who = label(context.agent, context.path)
        turns = self._turns.get(who, self._turns.get(context.agent, []))
        if self._taken[who] >= len(turns):
            raise Failure("abort", f"{who} {NO_TURN}")
        turn = turns[self._taken[who]]
        if turn.fallback not in (None, self._plan.name) and self._plan.fallback:
            raise ModelError("fails, as the script says")
        self._taken[who] += 1
        if turn.fail is not None:
            raise Failure("agent_error", f"{context.agent}: the model {turn.fail}", retryable=True)
        request = {"messages": list(map(to_openai, messages)), **kwargs}
        return chat_result(read_reply(reply_to(turn.model_dump(exclude_unset=True), request)), SCRIPTED)
