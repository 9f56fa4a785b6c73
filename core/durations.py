"""Durations such as `500ms`, `1h30m` and `7d`."""

import re
import time

from handrail.core.errors import InputError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)"
LONGEST = 3650 * 86400
HINT = "write a positive number and a unit: 500ms, 30s, 10m, 24h or 7d"


def seconds_in(text: str) -> float | None:
    """None if it is no duration. A bare number is seconds."""
    seconds = 0.0
    if re.fullmatch(r"\d+(\.\d+)?", text):
        seconds = float(text)
    elif re.fullmatch(f"({_AMOUNT} ?)+", text):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, text))
    return seconds if 0 < seconds <= LONGEST else None


def time_ago(duration: str | None) -> float:
    if duration is None:
        return 0
    # Here a bare number is too easily meant as days.
    if not duration[-1:].isalpha() or (seconds := seconds_in(duration)) is None:
        raise InputError(f"'{duration}' is not a duration; {HINT}")
    return time.time() - seconds
