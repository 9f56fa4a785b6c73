"""Writes that need no commit of their own, and go in order with a run's next one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handrail.storage.batching import current_attempt
from handrail.storage.database import Transaction


@dataclass(eq=False, slots=True)
class Owed:
    work: Callable[..., object]
    args: tuple[Any, ...]
    is_sent: bool = False
    done_in: object = None


class Deferred:
    """Every write carries them until one is committed, so none gets ahead of them. They may be done twice."""

    def __init__(self) -> None:
        self._owed: dict[Owed, None] = {}
        self.on_added: Callable[[], None] | None = None

    def __bool__(self) -> bool:
        return bool(self._owed)

    def add(self, work: Callable[..., object], *args: Any) -> Owed:
        self._owed[owed := Owed(work, args)] = None
        if self.on_added:
            self.on_added()
        return owed

    def withdraw(self, owed: Owed) -> bool:
        """False if it may have been written."""
        if not owed.is_sent:
            del self._owed[owed]
        return not owed.is_sent

    def send(self) -> list[Owed]:
        for owed in self._owed:
            owed.is_sent = True
        return list(self._owed)

    def settle(self, sent: Sequence[Owed]) -> None:
        for owed in sent:
            self._owed.pop(owed, None)


def carry_out(tx: Transaction, sent: Sequence[Owed]) -> None:
    """Once per transaction, however many of its writes carry them."""
    attempt = current_attempt()
    for owed in sent:
        if owed.done_in is not attempt:
            owed.work(tx, *owed.args)
            owed.done_in = attempt
