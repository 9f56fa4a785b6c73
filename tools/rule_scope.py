"""What a path means in a tool's rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.core.data import digest
from handrail.core.expressions import UNKNOWN, Parts, Scope, descend
from handrail.core.identity import Identity
from handrail.storage.calls import StoredCall


@dataclass(frozen=True)
class RuleScope:
    args: dict[str, Any]
    omitted: list[str]
    user: Identity
    calls: Mapping[str, Sequence[StoredCall]]
    """By tool, latest first."""
    around: Scope | None
    """The caller's own names, such as `input` and its nodes."""

    def lookup(self, path: Parts) -> Any:
        match path[0]:
            case "args":
                return descend(self.args, path[1:])
            case "user":
                return descend(self.user.as_data(), path[1:])
            case "calls":
                call = next(filter(self._is_about_same, self.calls.get(str(path[1]), ())), None)
                return read_call(call.args, call.result, path[2:]) if call else UNKNOWN
        return self.around.lookup(path) if self.around else UNKNOWN

    def _is_about_same(self, call: StoredCall) -> bool:
        """An argument that one call leaves out is not the same as one that the other gives."""
        theirs = dict.fromkeys(call.omitted) | call.args
        ours = dict.fromkeys(self.omitted) | self.args
        return all(digest(theirs[name]) == digest(ours[name]) for name in theirs.keys() & ours.keys())


def read_call(args: dict[str, Any] | None, result: dict[str, Any], path: Parts) -> Any:
    known = dict(result) if args is None else {"args": args, **result}
    if not known["success"]:
        del known["data"]
    return descend(known, path)
