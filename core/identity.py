"""Who a run acts for. It comes from the caller, never from a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from handrail.core.data import plain
from handrail.core.errors import InputError
from handrail.core.text import printable, shorten

DEFAULT_TENANT = "default"
ANONYMOUS = "anonymous"
MAX_ID_LENGTH = 200


def checked_id(what: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH or printable(value) != value:
        raise InputError(
            f"the {what} must be text of 1 to {MAX_ID_LENGTH} printable characters, not {shorten(repr(value), 60)}"
        )
    return value


def permission_set(permissions: Iterable[str]) -> frozenset[str]:
    names = [permissions] if isinstance(permissions, str) else permissions
    return frozenset(checked_id("permission", name) for name in names)


@dataclass(frozen=True)
class Identity:
    tenant: str = DEFAULT_TENANT
    user: str = ANONYMOUS
    permissions: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        tenant: str | None,
        user: str | None,
        permissions: Iterable[str],
        claims: Mapping[str, Any] | None,
    ) -> Self:
        if not isinstance(claims, Mapping | None):
            raise InputError("the claims must be a mapping of names to values")
        return cls(
            DEFAULT_TENANT if tenant is None else checked_id("tenant", tenant),
            ANONYMOUS if user is None else checked_id("user", user),
            permission_set(permissions),
            plain(claims or {}),
        )

    def holds(self, *permissions: str | None) -> bool:
        return all(permission is None or permission in self.permissions for permission in permissions)

    def as_data(self) -> dict[str, Any]:
        """What `user` is in a condition."""
        return {
            "id": self.user,
            "tenant": self.tenant,
            "permissions": sorted(self.permissions),
            "claims": self.claims,
        }


@dataclass(frozen=True)
class ToolContext:
    """Given to a tool parameter of this type. The model neither sees nor sets it."""

    run_id: str
    tenant: str
    user: str
    permissions: frozenset[str]
    claims: Mapping[str, Any]
    idempotency_key: str
    """The same for every attempt at one call, across crashes and processes."""
    deadline: datetime
    """When Handrail stops waiting for this attempt."""
