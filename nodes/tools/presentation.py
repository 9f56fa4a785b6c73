"""What a model is shown of a result. Conditions and the ledger keep all of it."""

import inspect
import logging
from functools import partial
from typing import Any

from handrail.core.data import plain, to_json
from handrail.core.threads import in_thread
from handrail.nodes.tools.tool import Rules

log = logging.getLogger("handrail")


async def present(result: dict[str, Any], rules: Rules, note: str | None, narrowed: str | None) -> str | None:
    """The text for the model, or None if that is simply the result as JSON.

    `narrowed` is what the parts of a composite tool let a model see of its data.
    """
    shown = result
    if result["success"]:
        data = narrowed or await _narrow(result["data"], rules)
        shown = result if data == result["data"] else result | {"data": data}
    if note:
        shown = {"note": note} | shown
    text = to_json(shown)
    if len(text) > rules.max_chars:
        return (
            f"{text[: rules.max_chars]}\n[Cut: these are the first {rules.max_chars} of {len(text)} "
            "characters. Ask for less to see the rest.]"
        )
    return None if shown is result else text


async def _narrow(data: Any, rules: Rules) -> Any:
    if rules.fields:
        data = _pick(data, [field.split(".") for field in rules.fields])
    if rules.summarize:
        try:
            summary = await in_thread(partial(rules.summarize, plain(data)))
            return plain(await summary if inspect.isawaitable(summary) else summary)
        except Exception:
            # The call itself succeeded, and the summariser may be there to keep fields from the model.
            log.exception("a summariser failed")
            return "[The call succeeded, but its result could not be summarised.]"
    return [_without_binary(part) for part in data] if isinstance(data, list) else _without_binary(data)


def _pick(data: Any, paths: list[list[str]]) -> Any:
    if isinstance(data, list):
        return [_pick(item, paths) for item in data]
    if not isinstance(data, dict) or [] in paths:
        return data
    wanted = {name: [path[1:] for path in paths if path[0] == name] for name in data}
    return {name: _pick(data[name], rest) for name, rest in wanted.items() if rest}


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
