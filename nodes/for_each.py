"""A node with `for_each`: one frame for each item of a list."""

from collections.abc import Iterator

from handrail.core.data import to_json
from handrail.core.expressions import as_text
from handrail.core.loops import all_of
from handrail.core.narrowing import HIDDEN
from handrail.core.reasons import Reason
from handrail.core.signals import Failure, Pause
from handrail.core.slots import Part, item_path
from handrail.nodes.log import Ending
from handrail.nodes.plan import MAX_ITEMS, Each
from handrail.nodes.resolvers import VisitScope
from handrail.nodes.subgraphs import run_child
from handrail.nodes.update import Update
from handrail.nodes.visit import Visit
from handrail.storage import requests


async def run_items(node: Each, update: Update, visit: Visit) -> None:
    scope = VisitScope(update.frame, visit, with_stale=True)
    items = node.items.value(scope)
    if not isinstance(items, list) or len(items) > MAX_ITEMS:
        found = (
            f"{len(items)} items"
            if isinstance(items, list)
            else as_text(node.items.value(scope.narrowed()))[:100]
        )
        raise Failure(
            "agent_error", Reason("bad_items", {"node": node.name, "limit": MAX_ITEMS, "found": found})
        )
    await _Round(node, update, visit, items, node.items.value(scope.narrowed())).run()
    endings = [visit.items.ended[index] for index in range(len(items))]
    shown = None
    if any(ending.shown for ending in endings):
        shown = f"[{','.join(ending.shown or to_json(ending.result) for ending in endings)}]"
    update.end(visit, Ending([each.result for each in endings], [each.visible for each in endings], shown))


class _Round:
    """Takes every unfinished item as far as it will go. After a failure no new item starts."""

    def __init__(
        self, node: Each, update: Update, visit: Visit, items: list[object], visible: object
    ) -> None:
        self._visible = visible if isinstance(visible, list) else [HIDDEN] * len(items)
        self._node, self._update, self._visit, self._items = node, update, visit, items
        self._started = visit.items.started
        self._waiting: list[str] = []
        self._failures: list[Failure] = []

    async def run(self) -> None:
        visit, still_waiting = self._visit, await self._items_still_waiting()
        # Those under way come first, since one of them may already have failed.
        for todo in (
            (index for index in range(self._started) if index not in visit.items.ended),
            self._new_items(),
        ):
            await all_of([self._work(todo, still_waiting) for _ in range(self._node.concurrency)])
        if len(visit.items.ended) == len(self._items):
            return
        self._update.add({"kind": "items_started", "visit": visit.id, "count": self._started})
        if self._failures and not await self._update.frame.run.awaits_outcome(self._waiting):
            raise min(self._failures, key=lambda failure: failure.retryable)
        raise Pause(*self._waiting)

    def _new_items(self) -> Iterator[int]:
        while self._started < len(self._items) and not self._failures:
            self._started += 1
            yield self._started - 1

    async def _items_still_waiting(self) -> dict[int, list[str]]:
        """Items with no news are not even loaded, or n decisions would cost n squared."""
        run, request_ids = self._update.frame.run, self._update.active[self._visit.id].get("waiting")
        if not request_ids:
            return {}
        by_item: dict[int, list[str]] = {}
        with_news = set()
        for record in await run.services.database.read(requests.by_id, run.record.key, request_ids):
            index = Part.all_in(record.slot.removeprefix(self._update.frame.path))[0].item
            if index is None:
                return {}
            by_item.setdefault(index, []).append(record.id)
            if record.decision:
                with_news.add(index)
        return {index: ids for index, ids in by_item.items() if index not in with_news}

    async def _work(self, todo: Iterator[int], still_waiting: dict[int, list[str]]) -> None:
        frame, visit = self._update.frame, self._visit
        for index in todo:
            try:
                if index in still_waiting:
                    raise Pause(*still_waiting[index])
                path, item = item_path(frame.path + visit.id, index), self._items[index]
                visible = {name: value for name, value in frame.visible.items() if name == "input"}
                visible |= {} if self._visible[index] is item else {"item": self._visible[index]}
                ending = await run_child(
                    frame.run,
                    (frame, visit),
                    self._node.body,
                    path,
                    frame.input,
                    item=item,
                    items=self._items,
                    visible=visible,
                )
                self._update.add({"kind": "item", "visit": visit.id, "index": index, **ending.details()})
            except Pause as pause:
                self._waiting += pause.request_ids
            except Failure as failure:
                reason = failure.reason.leading_to("item_failed", node=self._node.name, number=index + 1)
                self._failures.append(Failure(failure.trigger, reason, failure.retryable, failure.limit))
