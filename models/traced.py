"""An endpoint's calls as a `ChatOpenAI`'s, so that LangChain's callbacks, streaming and tracing see them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from handrail.models.interface import Prompt, Reply
from handrail.models.messages import to_langchain

if TYPE_CHECKING:
    from handrail.models.endpoint import Endpoint


@dataclass(repr=False)
class _Exchange:
    """Carries a prompt through LangChain's `ainvoke`, and the untouched reply back."""

    endpoint: "Endpoint"
    prompt: Prompt
    reply: Reply | None = None

    def __repr__(self) -> str:
        return "handrail"


class _Chat(ChatOpenAI):
    """Without `ChatOpenAI`'s own requests and message conversion.

    That conversion costs more than all the rest of a run, drops fields that providers want back, and
    when streaming completes cut-off arguments: `{"amount": 12` would become a payment of 12.
    """

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        assert run_manager
        exchange, message_id = kwargs["exchange"], f"lc_run--{run_manager.run_id}"

        async def on_text(text: str) -> None:
            chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=message_id))
            await run_manager.on_llm_new_token(text, chunk=chunk)

        streams = any(hasattr(handler, "tap_output_aiter") for handler in run_manager.handlers)
        reply = exchange.reply = await exchange.endpoint.send(exchange.prompt, on_text if streams else None)
        message = to_langchain(reply.message)
        tokens = {"input_tokens": reply.input_tokens or 0, "output_tokens": reply.output_tokens or 0}
        described = {
            "id": message_id,
            "usage_metadata": tokens | {"total_tokens": sum(tokens.values())},
            "response_metadata": {"model_name": self.model_name, "finish_reason": reply.finish_reason},
        }
        return ChatResult(generations=[ChatGeneration(message=message.model_copy(update=described))])


class Traced:
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint = endpoint
        self._chat = _Chat(
            model=endpoint.id,
            api_key=SecretStr("unused"),
            extra_body=endpoint.plan.params or None,
            use_responses_api=False,
            disable_streaming=True,
            cache=False,
        )

    async def reply(self, prompt: Prompt) -> Reply:
        exchange, messages = _Exchange(self._endpoint, prompt), list(map(to_langchain, prompt.messages))
        await self._chat.ainvoke(messages, prompt.config, tools=prompt.tools, exchange=exchange)
        assert exchange.reply
        return exchange.reply
