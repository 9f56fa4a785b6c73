"""Telling LangChain's callbacks of a call, so that Studio and LangSmith show it."""

from typing import Any

from handrail.core.data import to_json
from handrail.models.interface import has_callbacks
from handrail.tools.call import Call, Outcome


async def report_start(call: Call) -> None:
    config = call.place.config
    if call.reporter or not (config and has_callbacks(config)):
        return
    from langchain_core.callbacks import AsyncCallbackManager
    from langchain_core.runnables.config import get_async_callback_manager_for_config

    tool, args = call.tool, call.visible_args
    if not isinstance(manager := config.get("callbacks"), AsyncCallbackManager):  # as under `graph.invoke`
        manager = get_async_callback_manager_for_config(config)
    call.reporter = await manager.on_tool_start(
        {"name": tool.name, "description": tool.description},
        to_json(args),
        name=tool.name,
        inputs=args,
        tool_call_id=call.place.call_id,
    )


async def report_end(call: Call, outcome: Outcome) -> None:
    """A call that was refused, or answered from the ledger, starts and ends here."""
    if not (call.tool.calls_back and call.sent_at):
        await report_start(call)
    if call.reporter:
        call_id = call.place.call_id
        await call.reporter.on_tool_end(
            as_message(outcome, call.tool.name, call_id) if call_id else outcome.text
        )


def as_message(outcome: Outcome, name: str, call_id: str) -> Any:
    from langchain_core.messages import ToolMessage

    status = "success" if outcome.result["success"] else "error"
    return ToolMessage(
        outcome.text.encode(errors="replace").decode(), name=name, tool_call_id=call_id, status=status
    )


async def report_stop(call: Call, error: BaseException) -> None:
    if call.reporter:
        await call.reporter.on_tool_error(error)
