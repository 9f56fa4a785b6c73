"""All that the ledger, the requests and the `once_per` keys say about one call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from handrail.core.slots import Slot, call_of, paths_along
from handrail.storage import business_keys, ledger, requests
from handrail.storage.business_keys import Key, Rule
from handrail.storage.database import Transaction, starting_with
from handrail.storage.ledger import STANDING, Write
from handrail.storage.requests import RequestRecord
from handrail.storage.runs import RunRecord


class Rerun(NamedTuple):
    """A group of calls that is being made again: a model's turn, or the parts of a composite tool."""

    own: str
    """How the slots of its calls begin this time."""
    earlier: tuple[str, ...]
    """The same for the times before, latest first."""


class Query(NamedTuple):
    slot: Slot
    tool: str
    digest: str | None
    args: dict[str, Any]
    item: str
    once_per: Sequence[Rule]
    reruns: Sequence[Rerun]
    undo: str | None


class TakenKey(NamedTuple):
    key: Key
    holder: Write | None
    """The write that took it, if that was this same user's."""


@dataclass
class Precedents:
    own: Write | None = None
    """This very call, from before a crash or a pause."""
    approvals: list[RequestRecord] = field(default_factory=list)
    """This call's own, oldest first. It is asked for again if a new doubt comes up."""
    objections: list[RequestRecord] = field(default_factory=list)
    """Other calls of the tool in this run that were rejected, edited or left to expire."""
    is_also_asked: bool = False
    """An equal call has an approval that is open, or given."""
    has_equal: bool = False
    """An equal write of this run happened, or may have."""
    equal: Write | None = None
    """The latest of them that is not from another `for_each` item."""
    equal_is_latest: bool = False
    """It is from the call's own item, in which no other write has come since."""
    counterpart: Write | None = None
    """The same call, from when its group was last run."""
    overtaken_by: Write | None = None
    """A write since `counterpart` that may have reversed it."""
    in_earlier_run: Write | None = None
    declared_rules: set[Rule] = field(default_factory=set)
    taken: TakenKey | None = None
    similar: list[TakenKey] = field(default_factory=list)
    """Keys that are free, but differ from a taken one only in case, width or outer spaces."""

    @property
    def approval(self) -> RequestRecord | None:
        return self.approvals[-1] if self.approvals else None


def find(tx: Transaction, run: RunRecord, call: Query) -> Precedents:
    # Most calls are the first of their kind in their run, which one query can tell.
    has_writes, has_requests = tx.execute(
        """SELECT EXISTS (SELECT 1 FROM ledger WHERE run_key = ? AND slot = ?)
            OR EXISTS (SELECT 1 FROM ledger WHERE run_key = ? AND digest = ?),
            EXISTS (SELECT 1 FROM requests WHERE run_key = ?)""",
        [run.key, call.slot, run.key, call.digest, run.key],
    ).fetchone()
    found = Precedents(own=ledger.at(tx, run.key, call.slot) if has_writes else None)
    asked = (
        requests.approvals_bearing_on(tx, run.key, call.slot, call.tool, call.digest) if has_requests else ()
    )
    for record in asked:
        if call_of(record.slot) == call.slot:
            found.approvals.append(record)
        elif record.decision in (None, "approve"):
            found.is_also_asked = True
        else:
            found.objections.append(record)
    found.approvals.sort(key=lambda record: record.slot)
    if found.own or call.digest is None:
        return found
    if has_writes:
        _find_equal(tx, run.key, call, found)
    if run.thread is not None:
        where = f"""run_key IN (SELECT key FROM runs WHERE tenant = ? AND thread = ? AND key <> ?)
            AND digest = ? AND {STANDING}"""
        found.in_earlier_run = _first(tx, where, [run.identity.tenant, run.thread, run.key, call.digest])
    _find_keys(tx, run, call, found)
    return found


def _first(tx: Transaction, where: str, parameters: Sequence[Any]) -> Write | None:
    return next(iter(ledger.select(tx, f"{where} LIMIT 1", parameters)), None)


def _find_equal(tx: Transaction, run_key: str, call: Query, found: Precedents) -> None:
    equal, of_call = f"run_key = ? AND digest = ? AND {STANDING}", [run_key, call.digest]
    found.has_equal = bool(tx.execute(f"SELECT 1 FROM ledger WHERE {equal} LIMIT 1", of_call).fetchall())
    if not found.has_equal:
        return
    inside, bounds = starting_with("item", call.item)
    around = paths_along(call.item)
    is_around = f"item IN ({', '.join('?' * len(around))})"
    related = tx.execute(
        f"""SELECT sequence, slot FROM ledger WHERE {equal} AND {inside} UNION ALL
        SELECT sequence, slot FROM ledger WHERE {equal} AND {is_around}""",
        [*of_call, *bounds, *of_call, *around],
    ).fetchall()
    if related and (latest := ledger.at(tx, run_key, max(related)[1])):
        found.equal = latest
        found.equal_is_latest = latest.item.startswith(call.item) and not _since(tx, latest, inside, bounds)
    for rerun in call.reruns:
        if last_time := _counterpart(tx, run_key, call.digest, rerun):
            write = ledger.at(tx, run_key, last_time.repeats) if last_time.repeats else last_time
            if write and write.state != "undone":
                outside = [starting_with("slot", path) for path in (rerun.own, *rerun.earlier)]
                tests = " AND ".join(
                    [
                        f"({inside} OR {is_around})",
                        "tool IN (?, ?)",
                        *(f"NOT ({test})" for test, _ in outside),
                    ]
                )
                limits = [limit for _, pair in outside for limit in pair]
                found.counterpart = write
                found.overtaken_by = _since(
                    tx, last_time, tests, [*bounds, *around, call.tool, call.undo, *limits]
                )
                return


def _since(tx: Transaction, write: Write, test: str, parameters: Sequence[Any]) -> Write | None:
    """A composite tool changes nothing by itself, and its own parts do not come after it."""
    parts, bounds = starting_with("slot", write.inner_path)
    where = f"""run_key = ? AND sequence > ? AND state NOT IN ('failed', 'repeat') AND composite = 0
        AND NOT ({parts}) AND {test}"""
    return _first(tx, where, [write.run_key, write.sequence, *bounds, *parameters])


def _counterpart(tx: Transaction, run_key: str, digest: str | None, rerun: Rerun) -> Write | None:
    """A group's second equal call stands for the second from last time, so "on, off, on" keeps its order."""

    def made_under(path: str) -> list[tuple[int, Slot]]:
        inside, bounds = starting_with("slot", path)
        query = f"""SELECT sequence, slot FROM ledger
            WHERE run_key = ? AND digest = ? AND {inside} AND state IN ('started', 'done', 'repeat')"""
        return sorted(tx.execute(query, [run_key, digest, *bounds]).fetchall())

    before, position = max(map(made_under, rerun.earlier), key=len), len(made_under(rerun.own))
    return ledger.at(tx, run_key, before[position][1]) if position < len(before) else None


def _find_keys(tx: Transaction, run: RunRecord, call: Query, found: Precedents) -> None:
    def taken(key: Key, holder: tuple[str, str]) -> TakenKey:
        where = "run_key = ? AND slot = ? AND ? = (SELECT user_id FROM runs WHERE key = run_key)"
        return TakenKey(key, _first(tx, where, [*holder, run.identity.user]))

    found.declared_rules = business_keys.rules_of(tx, call.tool)
    for key in ledger.keys_for(
        run.identity.tenant, call.tool, call.args, call.once_per, found.declared_rules
    ):
        if holder := business_keys.holder(tx, key.exact):
            found.taken = taken(key, holder)
        elif holder := business_keys.holder(tx, key.folded):
            # Asked again, since both may have been committed between the two queries.
            if first := business_keys.holder(tx, key.exact):
                found.taken = taken(key, first)
            else:
                found.similar.append(taken(key, holder))
