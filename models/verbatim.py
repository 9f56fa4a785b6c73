"""The base of Handrail's own chat models, whose messages hold exactly what a provider sent."""

import inspect
from abc import abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from handrail.core.loops import run_sync
from handrail.models.interface import Meter, Reply, Tokens
from handrail.models.messages import to_openai, verbatim_message

# LangChain's cache would repeat replies, its streaming completes cut-off arguments, and "v1" rewrites content.
UNALTERED: dict[str, Any] = {"cache": False, "disable_streaming": True, "output_version": "v0"}


@dataclass(slots=True)
class CallContext:
    """Who is asking, and who follows the reply as it arrives. It holds nothing of the request."""

    agent: str = ""
    path: str = ""
    tokens: Tokens | None = None
    meter: Meter = field(default_factory=Meter)


# Not an argument of `ainvoke`, since LangChain copies those into every trace.
call_context: ContextVar[CallContext | None] = ContextVar("call_context", default=None)


def take_call_context() -> CallContext:
    """Clears it, or a connection that this task opens would keep the whole run in memory."""
    context = call_context.get()
    call_context.set(None)
    return context or CallContext()


class VerbatimChatModel(BaseChatModel):
    """It keeps to its own timeout, raises `ModelError`, and reports to the `CallContext`."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, str]:
        """Its provider and its id."""

    @property
    def origin(self) -> str:
        """Reasoning goes back only to a model of the same origin."""
        return self._llm_type

    async def aclose(self) -> None:
        """Close its connections, if it has any."""

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        request = {"messages": list(map(to_openai, messages)), **kwargs, **({"stop": stop} if stop else {})}
        reply = await self.complete(request, take_call_context(), run_manager)
        return chat_result(reply, self.names[1], message_id_for(run_manager) if run_manager else None)

    # LangChain inspects this at each call.
    _agenerate.__signature__ = inspect.signature(_agenerate)  # type: ignore[attr-defined]

    @abstractmethod
    async def complete(
        self,
        request: dict[str, Any],
        context: CallContext,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
    ) -> Reply:
        """All of its work, in OpenAI's chat format. `ainvoke` adds LangChain's messages and callbacks around it."""


def message_id_for(run_manager: AsyncCallbackManagerForLLMRun) -> str:
    """LangChain would replace an id of its own form, and the message would then differ from its chunks."""
    return f"handrail-{run_manager.run_id}"


def chat_result(reply: Reply, model_id: str, message_id: str | None = None) -> ChatResult:
    sent, received = reply.input_tokens or 0, reply.output_tokens or 0
    message = verbatim_message(
        reply.message,
        id=message_id,
        usage_metadata={"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received},
        response_metadata={"model_name": model_id, "finish_reason": reply.finish_reason},
    )
    return ChatResult(generations=[ChatGeneration(message=message)])
