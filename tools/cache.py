"""Results of reads that declare `cache`, held in this process."""

import threading
import time
from collections import Counter
from typing import Any

from cachetools import LRUCache

from handrail.core.data import digest
from handrail.core.identity import Identity

MAX_ENTRIES = 4096


class ReadCache:
    def __init__(self) -> None:
        self._entries: LRUCache[str, tuple[float, dict[str, Any]]] = LRUCache(MAX_ENTRIES)
        self._generations: Counter[str] = Counter()
        self._lock = threading.Lock()

    def key(self, identity: Identity, *call: Any) -> str:
        """Take it before the read: if a write comes in between, the result goes where nobody looks."""
        return digest(self._generations[identity.tenant], identity.as_data(), *call)

    def get(self, key: str) -> dict[str, Any] | None:
        with self._lock:
            expires, result = self._entries.get(key, (0.0, None))
        return result if expires > time.monotonic() else None

    def put(self, key: str, result: dict[str, Any], seconds: float) -> None:
        with self._lock:
            self._entries[key] = time.monotonic() + seconds, result

    def clear(self, tenant: str) -> None:
        with self._lock:
            self._generations[tenant] += 1
