"""What a model is shown of a result. Conditions and the ledger keep all of it."""

import inspect
import logging
from functools import partial
from typing import Any

from handrail.core.data import plain, to_json
from handrail.core.narrowing import visible_data
from handrail.core.threads import Caller, in_thread
from handrail.tools.call import Call, Outcome
from handrail.tools.tool import Rules

log = logging.getLogger("handrail")


async def present(call: Call, outcome: Outcome) -> str | None:
    """The text for the model, or None if that is simply the result as JSON."""
    recorded, rules, note = outcome.result, call.tool.rules, outcome.note
    shown = result = {key: recorded[key] for key in ("success", "data", "error")}
    if result["success"]:
        # A composite tool's result also holds the text that its parts let a model see.
        by_parts = None if call.fields or rules.summarize else recorded.get("shown")
        data = by_parts or await _summarize(visible_data(recorded, call.fields), rules, call.caller)
        shown = result if data == result["data"] else result | {"data": data}
    if note:
        shown = {"note": str(note)} | shown
    text = to_json(shown)
    if len(text) > rules.max_chars:
        return (
            f"{text[: rules.max_chars]}\n[Cut: these are the first {rules.max_chars} of {len(text)} "
            "characters. Ask for less to see the rest.]"
        )
    return None if shown is result else text


async def _summarize(data: Any, rules: Rules, caller: Caller) -> Any:
    if rules.summarize:
        try:
            summary = await in_thread(caller, partial(rules.summarize, plain(data)))
            return plain(await summary if inspect.isawaitable(summary) else summary)
        except Exception:
            # The call itself succeeded, and the summariser may be there to keep fields from the model.
            log.exception("a summariser failed")
            return "[The call succeeded, but its result could not be summarised.]"
    return [_without_binary(part) for part in data] if isinstance(data, list) else _without_binary(data)


def _without_binary(part: Any) -> Any:
    """Base64 from an MCP server would cost a model tokens and tell it nothing."""
    if isinstance(part, dict):
        if part.get("type") in ("image", "audio") and "mimeType" in part and "data" in part:
            return part | {"data": "[binary data, not shown]"}
        if (
            part.get("type") == "resource"
            and isinstance(inner := part.get("resource"), dict)
            and "blob" in inner
        ):
            return part | {"resource": inner | {"blob": "[binary data, not shown]"}}
    return part
