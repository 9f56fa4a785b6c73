"""Nodes that make no model call themselves: tool steps, sub-flows and `for_each`."""

from collections.abc import Iterator

from handrail.core.data import to_json
from handrail.core.expressions import as_text
from handrail.core.loops import all_of
from handrail.core.narrowing import HIDDEN
from handrail.core.signals import Failure, Pause
from handrail.nodes import limits
from handrail.nodes.journal import Visit
from handrail.nodes.plan import MAX_ITEMS, Each, FlowStep, ToolStep
from handrail.nodes.resolvers import VisitScope, narrowed_call
from handrail.nodes.state import Ending
from handrail.nodes.subgraphs import run_child, visible_input
from handrail.nodes.tool_node import make_call
from handrail.nodes.update import Update
from handrail.storage import requests
from handrail.tools.call import Call, without_advice
from handrail.tools.validation import Mismatch


async def call_tool(node: ToolStep, update: Update, visit: Visit) -> None:
    frame = update.frame
    update.announce(visit)
    if not visit.handles:  # a fallback may run after the deadline
        await limits.seconds_left(frame)
    tool = await frame.run.tool(frame.plan, node.tool)
    scope, position = VisitScope(frame, visit, with_stale=True), str(len(visit.calls))
    args, hidden = node.args.fill(scope, tool.arguments.schema), node.args.differing(scope, scope.narrowed())
    entry = await make_call(Call(VisitScope(frame, visit), frame.plan, tool, position, args, hidden=hidden))
    update.record(visit, "call", **entry)
    if not entry["result"]["success"]:
        raise Failure(
            "tool_error",
            f"step {node.name} failed: {without_advice(entry['result']['error'])}",
            "transient" in entry,
        )
    update.end(
        visit, Ending(entry["result"]["data"], narrowed_call(entry)["result"]["data"], entry.get("shown"))
    )


async def call_flow(node: FlowStep, update: Update, visit: Visit) -> None:
    frame = update.frame
    update.announce(visit)
    scope = VisitScope(frame, visit, with_stale=True)
    args = node.args.fill(scope, node.shape.schema)
    try:
        if isinstance(args, Mismatch):
            raise args
        given = node.shape.check(args).plain
    except Mismatch as mismatch:
        raise Failure("tool_error", f"step {node.name} does not fit its flow's input: {mismatch}") from None
    visible = visible_input(node.flow, given, node.args.differing(scope, scope.narrowed()))
    given, path = given if node.flow.input else given["input"], f"{frame.path}{visit.id}>"
    update.end(visit, await run_child(frame, visit, node.flow, path, given, visible=visible))


async def for_each(node: Each, update: Update, visit: Visit) -> None:
    scope = VisitScope(update.frame, visit, with_stale=True)
    items = node.items.value(scope)
    if not isinstance(items, list) or len(items) > MAX_ITEMS:
        found = (
            f"{len(items)} items"
            if isinstance(items, list)
            else as_text(node.items.value(scope.narrowed()))[:100]
        )
        raise Failure(
            "agent_error", f"for_each of {node.name} needs a list of at most {MAX_ITEMS} items, not {found}"
        )
    await _Round(node, update, visit, items, node.items.value(scope.narrowed())).run()
    endings = [Ending.of(visit.items[index]) for index in range(len(items))]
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
        self._path = f"{update.frame.path}{visit.id}["
        self._started = visit.items_started
        self._waiting: list[str] = []
        self._failures: list[Failure] = []

    async def run(self) -> None:
        visit, still_waiting = self._visit, await self._items_still_waiting()
        # Those under way come first, since one of them may already have failed.
        for todo in (
            (index for index in range(self._started) if index not in visit.items),
            self._new_items(),
        ):
            await all_of([self._work(todo, still_waiting) for _ in range(self._node.concurrency)])
        if len(visit.items) == len(self._items):
            return
        self._update.record(visit, "items_started", count=self._started)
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
            if not record.slot.startswith(self._path):
                return {}
            index = int(record.slot.removeprefix(self._path).partition("]")[0])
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
                path, item = f"{self._path}{index}]>", self._items[index]
                visible = {name: value for name, value in frame.visible.items() if name == "input"}
                visible |= {} if self._visible[index] is item else {"item": self._visible[index]}
                ending = await run_child(
                    frame,
                    visit,
                    self._node.body,
                    path,
                    frame.input,
                    item=item,
                    items=self._items,
                    visible=visible,
                )
                self._update.record(visit, "item", index=index, **ending.details())
            except Pause as pause:
                self._waiting += pause.request_ids
            except Failure as failure:
                message = f"item {index + 1} of {self._node.name}: {failure.message}"
                self._failures.append(Failure(failure.trigger, message, failure.retryable, failure.limit))
