"""Fewer garbage collections while runs, or checks of a flow, are at work."""

import gc
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

# Older generations come round sooner in return, or a busy process would hold on to its finished runs.
THRESHOLDS = (50_000, 1, 1)
_PYTHONS_OWN = (700, 2000)  # before 3.13, and since

_lock = threading.RLock()
_holders: Counter[int] = Counter()  # by process id: runs do not survive a fork
_replaced: tuple[int, int, int] | None = None


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Runs make little garbage, yet with 1,000 at once, looking for it would take half the CPU.

    Thresholds that the program has set itself are left alone.
    """
    global _replaced
    with _lock:
        _holders[os.getpid()] += 1
        if gc.get_threshold()[0] in _PYTHONS_OWN:
            _replaced = gc.get_threshold()
            gc.set_threshold(*THRESHOLDS)
    try:
        yield
    finally:
        with _lock:
            _holders[os.getpid()] -= 1
            if _replaced and not _holders[os.getpid()]:
                if gc.get_threshold()[0] == THRESHOLDS[0]:
                    gc.set_threshold(*_replaced)
                _replaced = None
