"""LangChain calls a sync callback handler on a thread for every event, also for those that it leaves alone."""

import inspect
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import run_in_executor

_EVENTS = [name for name in dir(BaseCallbackHandler) if name.startswith("on_")]
_ENDS_OF_MODEL_CALLS = {"on_llm_end", "on_llm_error"}


def sparing_threads(config: RunnableConfig) -> RunnableConfig:
    """A handler that only counts tokens or cost would otherwise take a third of a run's CPU."""
    if not isinstance(handlers := config.get("callbacks"), list):
        return config
    return {**config, "callbacks": [_Counter(each) if _only_counts(each) else each for each in handlers]}


def _only_counts(handler: BaseCallbackHandler) -> bool:
    return not handler.run_inline and all(
        getattr(getattr(handler, name, None), "__func__", None) is getattr(BaseCallbackHandler, name)
        for name in _EVENTS
        if name not in _ENDS_OF_MODEL_CALLS
    )


class _Counter(BaseCallbackHandler):
    run_inline = True

    def __init__(self, handler: BaseCallbackHandler) -> None:
        self._handler, self.raise_error = handler, handler.raise_error

    def __eq__(self, other: object) -> bool:
        """So that LangChain leaves the handler out where a model has it too."""
        return other is self or other == self._handler

    def __hash__(self) -> int:
        return hash(self._handler)

    @property
    def ignore_llm(self) -> bool:
        return self._handler.ignore_llm

    def on_chat_model_start(self, *args: Any, **details: Any) -> None:
        pass

    async def on_llm_end(self, *args: Any, **details: Any) -> None:
        await _on_a_thread(partial(self._handler.on_llm_end, *args, **details))

    async def on_llm_error(self, *args: Any, **details: Any) -> None:
        await _on_a_thread(partial(self._handler.on_llm_error, *args, **details))


async def _on_a_thread(event: "partial[Any]") -> None:
    if inspect.isawaitable(result := await run_in_executor(None, event)):
        await result
