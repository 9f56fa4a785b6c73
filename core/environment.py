"""`${VAR}` and `${VAR:-default}`. They are filled in at the last moment, so secrets are never stored."""

import os
import re
from collections.abc import Iterable

from handrail.core.errors import ConfigError
from handrail.core.text import listing

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def require(settings: Iterable[str]) -> None:
    """Name every variable that these settings need and the environment lacks."""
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


def expand(setting: str) -> str:
    require([setting])
    return VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[2], setting)
