"""Naming what a provider's error means, and whether asking again can help."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from handrail.core.data import to_json
from handrail.core.text import shorten
from handrail.models.interface import ModelError

LONGEST_WAIT = 60
# Providers agree on neither statuses nor codes, so these are matched against the whole error.
_LASTING = {
    "refused the key": r"invalid.?api.?key|api.?key.{0,20}(not valid|invalid)|incorrect api key",
    "has no quota or credit left": r"insufficient.?balance|arrearage|credit.?balance|insufficient_quota",
    "is unknown to its endpoint": r"model.?not.?(found|exist)|invalid.?model|not a valid model"
    r"|\bmodel\b.{0,100}(does not exist|not found)",
    "was sent more than its context holds (lower limits.max_context)": r"context.?(length|window|size)"
    r"|prompt is too long|range of input length|input token count.{0,40}exceeds",
}
_OVERLONG = r"exceeds? .{0,30}context"
_BY_STATUS = {
    401: "refused the key",
    402: "has no quota or credit left",
    403: "refused access to this key",
    404: "is unknown to its endpoint, or the base URL is wrong",
    413: "was sent more than it takes (lower limits.max_context)",
}


def fault(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> ModelError:
    """`status` is None for an error inside a reply or a stream that began with 200."""
    error = body[0] if isinstance(body, list) and body else body  # Gemini sends a list of one
    error = (error.get("error") or error) if isinstance(error, dict) else error
    fields = error if isinstance(error, dict) else {"message": error}
    said = shorten(str(fields.get("message") or fields.get("detail") or to_json(error)), 500)
    answer = f"answered HTTP {status}: {said}" if status else f"answered with an error: {said}"
    code = status or (fields["code"] if isinstance(fields.get("code"), int) else None)
    whole = to_json(error)[:2000]
    if code and code >= 500 and not re.search(_OVERLONG, whole):  # such an error may mention anything
        whole = ""
    named = (cause for cause, signs in _LASTING.items() if re.search(signs, whole, re.IGNORECASE))
    if cause := next(named, _BY_STATUS.get(code or 0)):
        return ModelError(f"{cause}; it {answer}")
    # With tool_use_failed, the provider has withheld a call that its model got wrong.
    is_transient = (
        code is None or code in (408, 409, 429) or code >= 500 or fields.get("code") == "tool_use_failed"
    )
    if (wait := _retry_after(headers or {})) and wait > LONGEST_WAIT:
        return ModelError(f"asks to be left for {wait:.0f}s; it {answer}")
    return ModelError(answer, is_transient, wait)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
