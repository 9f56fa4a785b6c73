"""Reading what a model wrote: tool arguments, and a result in its text."""

import re
from itertools import islice
from typing import Any

from handrail.core.data import JSON_DECODER, from_json
from handrail.nodes.shapes import Mismatch

MOST_OBJECTS_TRIED = 50


def read_arguments(text: str, was_cut_off: bool) -> Any:
    """The arguments, or a Mismatch that says why they cannot be read. Nothing is ever guessed."""
    if was_cut_off:
        return Mismatch("the reply was cut off at the model's token limit, so they may be incomplete")
    try:
        value = from_json(text) if text.strip() else {}
        return from_json(value) if isinstance(value, str) else value
    except ValueError as error:
        return Mismatch(f"they are not valid JSON: {error}")


def without_thinking(text: str) -> str:
    thinking, closed, answer = text.partition("</think>")
    return answer.strip() if closed and thinking.lstrip().startswith("<think>") else text


def object_in(text: str) -> Any:
    """The one JSON object in a text, which may stand in a code fence or a sentence."""
    found, position = [], 0
    for start in islice(re.finditer(r'\{\s*["}]', text), MOST_OBJECTS_TRIED):
        if start.start() >= position:
            try:
                position = JSON_DECODER.raw_decode(text, start.start())[1]
                value = from_json(text[start.start() : position])
            except (ValueError, RecursionError):
                return Mismatch("its JSON is not valid")
            if value not in found:
                found.append(value)
    if len(found) == 1:
        return found[0]
    return Mismatch("it holds several different JSON objects" if found else "it holds no JSON object")
