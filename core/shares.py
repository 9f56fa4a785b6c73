"""Sharing something scarce, such as runs, sessions or threads, so that nobody can take it all."""

from collections import Counter
from dataclasses import dataclass, field

SHARE = 0.8


def share_of(total: int, used_by_others: int = 0) -> int:
    """Most of what the others leave. So however many take their share, some is left for the next."""
    left = total - used_by_others
    return max(int(left * SHARE), min(left, 1))


@dataclass
class Shares:
    total: int
    per_tenant: int | None = None
    """A fixed limit, in place of a share."""
    _held: Counter[str] = field(default_factory=Counter)
    used: int = 0

    def limit(self, tenant: str) -> int:
        others = self.used - self._held[tenant]
        return min(self.per_tenant, self.total - others) if self.per_tenant else share_of(self.total, others)

    def room(self, tenant: str) -> int:
        return self.limit(tenant) - self._held[tenant]

    def full_tenants(self) -> list[str]:
        return [tenant for tenant in self._held if self.room(tenant) < 1]

    def take(self, tenant: str) -> None:
        self._held[tenant] += 1
        self.used += 1

    def give_back(self, tenant: str) -> None:
        self._held[tenant] -= 1
        self.used -= 1
        if not self._held[tenant]:
            del self._held[tenant]
