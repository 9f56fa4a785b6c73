"""Reading what a model wrote: tool arguments, and a result in its text."""

import re
from itertools import islice
from typing import Any

from handrail.core.data import JSON_DECODER, TooManyDigits, from_json, to_json
from handrail.models.wire import text_of
from handrail.tools.validation import Mismatch

MAX_OBJECTS_TRIED = 50
MAX_WIRE_NAME = 64
THINKING_STARTS, THINKING_ENDS = "<think>", "</think>"


def read_arguments(text: str, was_cut_off: bool) -> Any:
    """The arguments, or a Mismatch that says why they cannot be read. Nothing is ever guessed."""
    if was_cut_off:
        return Mismatch("the reply was cut off, so they may be incomplete")
    try:
        value = from_json(text) if text.strip() else {}
        return from_json(value) if isinstance(value, str) else value
    except TooManyDigits as error:
        return Mismatch(str(error))
    except ValueError as error:
        return Mismatch(f"they are not valid JSON: {error}")


def without_thinking(text: str) -> str:
    """Without what it begins with. Some templates put the opening tag in the prompt, and some never end it."""
    while True:
        thinking, closed, answer = text.partition(THINKING_ENDS)
        if not (
            thinking.lstrip().startswith(THINKING_STARTS) or (closed and THINKING_STARTS not in thinking)
        ):
            return text
        text = answer.strip()


def echo(message: dict[str, Any]) -> dict[str, Any]:
    """A reply as it can be sent back. Providers refuse a history with a mistake of their own model's in it."""
    if "tool_calls" not in message:
        return message if text_of(message["content"]).strip() else message | {"content": "(no answer)"}
    return message | {"tool_calls": list(map(_legal_call, message["tool_calls"]))}


def _legal_call(call: dict[str, Any]) -> dict[str, Any]:
    name, text = call["function"]["name"], call["function"]["arguments"]
    if not isinstance(arguments := read_arguments(text, False), dict):
        text = "{}"
    elif not text.lstrip().startswith("{"):
        text = to_json(arguments)
    return call | {"function": {"name": legal_name(name)[:MAX_WIRE_NAME] or "unnamed", "arguments": text}}


def legal_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def object_in(text: str) -> Any:
    """The one JSON object in a text, which may stand in a code fence or a sentence, but not in a thought."""
    text = text.rpartition(THINKING_ENDS)[2].partition(THINKING_STARTS)[0]
    found, position, around = [], 0, ""
    for start in islice(re.finditer(r'\{\s*["}]', text), MAX_OBJECTS_TRIED):
        if start.start() >= position:
            around += text[position : start.start()] + "_"
            try:
                position = JSON_DECODER.raw_decode(text, start.start())[1]
                value = from_json(text[start.start() : position])
            except TooManyDigits as error:
                return Mismatch(str(error))
            except (ValueError, RecursionError):
                return Mismatch("its JSON is not valid")
            if value not in found:
                found.append(value)
    if len(found) != 1:
        return Mismatch("it holds several different JSON objects" if found else "it holds no JSON object")
    if re.search(r"[{}]|\[\s*_", around + text[position:]):
        return Mismatch("its JSON object is part of something larger")
    return found[0]
