"""Which node can follow which. Sets of nodes are bit masks, which keeps large flows quick."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from operator import and_, or_

from handrail.compiler.draft import Draft
from handrail.core.graphs import reachable


class Topology:
    def __init__(self, draft: Draft) -> None:
        names = [*draft.nodes, *draft.graph.joins]
        self._start = draft.graph.start
        self._bit = {name: 1 << index for index, name in enumerate(names)}
        self.next: dict[str, list[str]] = {
            name: draft.graph.targets(name)
            + [
                rule.action
                for rule in draft.graph.fallbacks
                if rule.action in draft.nodes and rule.covers(name, rule.when)
            ]
            for name in names
        }
        self.rank = {name: rank for rank, name in enumerate(reversed(list(self._post_order())))}
        """The reachable nodes. Loops aside, each comes after all that lead to it."""
        self._previous: dict[str, list[str]] = {name: [] for name in self.rank}
        for name in self.rank:
            for target in self.next[name]:
                self._previous[target].append(name)

    def _post_order(self) -> Iterator[str]:
        seen: set[str] = set()
        stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(self._start))]
        while stack:
            name, following = stack[-1]
            if (child := next((child for child in following if child not in seen), None)) is not None:
                seen.add(child)
                stack.append((child, iter(self.next[child])))
            else:
                stack.pop()
                if name is not None:
                    yield name

    def _settle(self, initial: int, rule: Callable[[str, dict[str, int]], int]) -> dict[str, int]:
        masks, changed = dict.fromkeys(self.rank, initial), True
        while changed:
            changed = False
            # Both ways, or a chain of loops would need a pass for each of them.
            for name in [*self.rank, *reversed(self.rank)]:
                if (mask := rule(name, masks)) != masks[name]:
                    masks[name], changed = mask, True
        return masks

    @cached_property
    def _ancestors(self) -> dict[str, int]:
        return self._settle(
            0, lambda name, masks: reduce(or_, (masks[p] | self._bit[p] for p in self._previous[name]), 0)
        )

    @cached_property
    def _dominators(self) -> dict[str, int]:
        def rule(name: str, masks: dict[str, int]) -> int:
            return self._bit[name] | (
                0 if name in self._start else reduce(and_, (masks[p] for p in self._previous[name]))
            )

        return self._settle(-1, rule)

    def leads_to(self, earlier: str, later: str) -> bool:
        return bool(self._ancestors.get(later, 0) & self._bit[earlier])

    def only_after(self, later: str, earlier: str) -> bool:
        """Whether every way to `later` passes `earlier`."""
        return later in self.rank and bool(self._dominators[later] & self._bit[earlier])

    def upstream(self, join: str, joins: set[str]) -> frozenset[str]:
        """Where a branch can be and still get to the join. Of two joins in a loop, the earlier goes first."""
        found = reachable([join], lambda name: self._previous.get(name, ()))
        return frozenset(
            name for name in found if name not in joins or self.rank.get(name, 0) < self.rank.get(join, 0)
        )
