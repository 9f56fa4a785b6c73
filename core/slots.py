"""Names for the places in a run. A place has the same name after a crash, so work there is not done twice.

    cashier#1f2e                        a visit: one turn of a node
    cashier#1f2e/2.0~9ab4               a slot: that visit's second turn, first call, and what was proposed
    pay#77c1>  and  pay#77c1[3]>        the path of a sub-flow's frame, and of a `for_each` item's
    cashier#1f2e/2.0~9ab4>book#03dd/0   a slot inside a composite tool

These are stored, so their form is part of the database's format.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, NewType, Self

from handrail.core.data import digest

VisitId = NewType("VisitId", str)
Slot = NewType("Slot", str)
ASKED_AGAIN = "+"
"""Added to a call's slot for each further approval that it needs."""
_OUTSIDE = "#0"


def visit_id(node: str, after: Iterable[VisitId]) -> VisitId:
    return VisitId(f"{node}#{digest(node, sorted(after))[:12]}")


def outside_visit(name: str) -> VisitId:
    """The one visit of a run whose calls come from outside any flow's graph."""
    return VisitId(name + _OUTSIDE)


def node_of(visit: VisitId) -> str:
    return visit.rpartition("#")[0]


def slot_at(visit: str, position: str) -> Slot:
    """`visit` begins with its frame's path."""
    return Slot(f"{visit}/{position}")


def call_slot(visit: str, position: str, tool: str, proposal: Any) -> Slot:
    """With what was proposed, so that a fork which proposes something else inherits no approval or result."""
    return Slot(calls_at(visit, position) + digest(tool, proposal)[:12])


def calls_at(visit: str, position: str) -> str:
    """How the slots of all calls in that place begin."""
    return slot_at(visit, f"{position}~")


def approval_slot(call: Slot, earlier_approvals: int) -> Slot:
    return Slot(call + ASKED_AGAIN * earlier_approvals)


def attempt_slot(call: Slot, attempt: int) -> Slot:
    return Slot(f"{call}!{attempt}")


def call_of(request: Slot) -> Slot:
    """From an approval's slot or an attempt's."""
    return Slot(re.sub(r"(\++|!\d+)$", "", request))


def inner_path(place: str) -> str:
    """Of the frame that a visit or a composite call runs."""
    return f"{place}>"


def item_path(visit: str, index: int) -> str:
    return inner_path(f"{visit}[{index}]")


def is_within(slot: Slot, other: Slot) -> bool:
    return slot == other or slot.startswith(inner_path(other))


def paths_along(path: str) -> list[str]:
    """Of the frames around it, outermost first, and then its own."""
    return ["", *(path[: end + 1] for end, sign in enumerate(path) if sign == ">")]


class Part(NamedTuple):
    """One level of a slot or a path."""

    frame: str
    visit: VisitId
    position: str
    item: int | None

    @classmethod
    def all_in(cls, place: str) -> list[Self]:
        """Outermost first."""
        parts = []
        for frame, text in zip(paths_along(place), place.split(">"), strict=True):
            if text:
                text, _, index = text.removesuffix("]").partition("[")
                visit, _, position = text.partition("~")[0].partition("/")
                parts.append(cls(frame, VisitId(visit), position, int(index) if index else None))
        return parts

    @property
    def node(self) -> str:
        return node_of(self.visit)

    @property
    def is_outside(self) -> bool:
        return self.visit.endswith(_OUTSIDE)


def nodes_along(place: str) -> list[str]:
    """The nodes that called the flows around a place. An item is in the same flow as its `for_each`."""
    return [part.node for part in Part.all_in(paths_along(place)[-1]) if part.item is None]
