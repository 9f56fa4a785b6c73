"""A run's events as LangChain callbacks, for /stream_events and the playground.

The graph's own callbacks would hand every caller the agents' prompts and the graph's state.
"""

from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForChainRun, AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult

from handrail.core.events import Event


class Relay:
    def __init__(self, root: AsyncCallbackManagerForChainRun) -> None:
        self._root = root
        self._replies: dict[str, tuple[AsyncCallbackManagerForLLMRun, list[str]]] = {}
        self._tools: dict[str, Any] = {}

    async def send(self, event: Event) -> None:
        data, node = event.data, str(event.node)
        if event.kind == "token":
            return await self._token(node, data["visit"], data["text"])
        if "visit" in data:
            await self._end_reply(data["visit"])
        if event.kind in ("tool_started", "tool_finished"):
            if data["call"] not in self._tools:
                self._tools[data["call"]] = await self._root.get_child().on_tool_start(
                    {"name": data["tool"]}, "", name=data["tool"], inputs=data["args"] or {}
                )
            if event.kind == "tool_finished":
                result = {key: data[key] for key in ("success", "data", "error")}
                await self._tools.pop(data["call"]).on_tool_end(result)
            return None
        return await self._root.get_child().on_custom_event(event.kind, event.as_data(), self._root.run_id)

    async def _token(self, node: str, visit: str, text: str) -> None:
        if visit not in self._replies:
            (reply,) = await self._root.get_child().on_chat_model_start({"name": node}, [[]], name=node)
            self._replies[visit] = reply, []
        reply, parts = self._replies[visit]
        parts.append(text)
        await reply.on_llm_new_token(text, chunk=ChatGenerationChunk(message=AIMessageChunk(content=text)))

    async def _end_reply(self, visit: str) -> None:
        if visit in self._replies:
            reply, parts = self._replies.pop(visit)
            await reply.on_llm_end(
                LLMResult(generations=[[ChatGeneration(message=AIMessage("".join(parts)))]])
            )

    async def end_replies(self) -> None:
        for visit in list(self._replies):
            await self._end_reply(visit)
