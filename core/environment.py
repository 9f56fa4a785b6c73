"""`${VAR}` and `${VAR:-default}`. They are filled in at the last moment, so secrets are never stored."""

import os
import re
from collections.abc import Sequence

from handrail.core.errors import ConfigError
from handrail.core.text import listing

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
NOT_STORED = re.compile(r"\$\{NOT_STORED\}|NOT-STORED-[0-9a-f]{24}")
"""What stands for a setting in the text that is stored with a run. The second is schema version 2's."""


def require(settings: Sequence[str]) -> None:
    """Name every variable that these settings need and the environment lacks."""
    if any(map(NOT_STORED.search, settings)):
        raise ConfigError(
            "the run's flow had a setting written into it that was not stored, since it may be a secret, and the "
            "flow no longer has a model or server of that name. Put it back to go on"
        )
    missing = {
        found[1]
        for setting in settings
        for found in VARIABLE.finditer(setting)
        if found[2] is None and not os.environ.get(found[1])
    }
    if missing:
        raise ConfigError(
            f"the flow needs environment variables that are not set: {listing(sorted(missing))}"
        )


def count_from(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or not int(text):
        raise ConfigError(f"{variable} must be a whole number, at least 1")
    return int(text)


def expand(setting: str) -> str:
    require([setting])
    return VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[2], setting)
