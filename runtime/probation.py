"""Runs that keep losing their owner are taken over a few at a time, to tell the one that kills its process."""

import threading
from collections.abc import Callable

AT_ONCE = {2: 8, 3: 1}
"""By how often a run will have been taken over at one step."""


class Probation:
    def __init__(self) -> None:
        self._limits: dict[object, int] = {}
        self._lock = threading.Lock()

    def admit(self, takeovers: int) -> Callable[[], object] | None:
        """What to call once the run has made a step or stopped, or None if it must wait its turn."""
        place = object()
        with self._lock:
            if limit := AT_ONCE.get(takeovers):
                if len(self._limits) >= min([limit, *self._limits.values()]):
                    return None
                self._limits[place] = limit

        def leave() -> None:
            with self._lock:
                self._limits.pop(place, None)

        return leave


PROBATION = Probation()
"""One for the process, since that is what dies."""
