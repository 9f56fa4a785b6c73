"""Taking a person's name and comments out of other users' runs, in which they decided something."""

import dataclasses
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, get_args

from handrail.core.data import pack, to_json, unpack
from handrail.core.reasons import Code
from handrail.core.runs import AT_REST, FINAL
from handrail.storage import checkpoints, events, runs
from handrail.storage.database import Transaction
from handrail.storage.encoding import PLAIN, as_plain, decode, serializer
from handrail.storage.runs import RunRecord

ERASED = "(erased)"
# Shorter than these, a name or a comment in free text is more likely something else.
SHORTEST_NAME, SHORTEST_COMMENT = 3, 8
# What links the parts of a run. A node may well have the same name as a person.
_LINKS = frozenset({
    "kind", "visit", "after", "route", "id", "call", "tool", "node", "to", "at", "action", "trigger", "limit",
    "verdict", "outcome", "signature", "undoes", "origin", "version", "flow", "approvers", "decisions", "fields",
    "hidden", "omitted", "opened", "fallback", "code", "error_code", "note_code", "refused", "run",
})  # fmt: skip
_CHANNELS = ("log", "output", "results", "messages", "__resume__", "__interrupt__", "__error__")


class _Eraser:
    """Without `is_thorough` it changes only what Handrail wrote, since a live run still acts on its data."""

    def __init__(self, name: str, comments: list[Any], is_thorough: bool) -> None:
        self._name, self._comments = name, comments
        phrases = {
            f"(aborted by {name})": f"(aborted by {ERASED})",
            f"{name} aborted the run": f"{ERASED} aborted the run",
        }
        for comment in [None, *comments]:
            phrases[to_json({"by": name, "comment": comment})[1:-1]] = f'"by":"{ERASED}","comment":null'
            phrases[f" Their reason: {to_json(comment)}."] = ""
        self._phrases = phrases | {_escaped(old): _escaped(new) for old, new in phrases.items()}
        words = [each for each in comments if isinstance(each, str) and len(each) >= SHORTEST_COMMENT]
        words += [name] if (len(name) >= SHORTEST_NAME or not name.isascii()) and not name.isdecimal() else []
        choices = "|".join(re.escape(form) for word in words for form in (word, _escaped(word)))
        self._words = re.compile(rf"(?<!\w)({choices})(?!\w)", re.ASCII) if is_thorough and words else None

    def data(self, value: Any) -> Any:
        if isinstance(value, str):
            for old, new in self._phrases.items():
                value = value.replace(old, new)
            return self._words.sub(ERASED, value) if self._words else value
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        if isinstance(value, dict):
            if value.keys() == {"code", "values"} and value["code"] in get_args(Code):  # a reason's cause
                return self.record(value)
            if value.get("by") == self._name and "decision" in value:
                value = value | {"by": ERASED} | dict.fromkeys(value.keys() & {"comment", "value"})
            return self._fields(value, {"decision"} if "by" in value else (), self.data)
        if hasattr(value, "model_copy") and hasattr(value, "content"):  # a message, under `flow.graph`
            return value.model_copy(update={"content": self.data(value.content)})
        if dataclasses.is_dataclass(value) and hasattr(value, "value"):  # an interrupt
            return dataclasses.replace(value, value=self.data(value.value))  # type: ignore[type-var]
        return value

    def record(self, value: Any) -> Any:
        """One of Handrail's own records, whose fields hold data."""
        if not isinstance(value, dict):
            return self.data(value)
        turns = {name for name in ("message", "echo") if isinstance(value.get(name), dict)}
        reasons = {name for name in ("values", "error_values") if isinstance(value.get(name), dict)}
        return (
            self._fields(value, _LINKS | turns | reasons, self.data)
            | {name: self._turn(value[name]) for name in turns}
            | {name: self._values(value[name]) for name in reasons}
        )

    def _values(self, values: dict[str, Any]) -> dict[str, Any]:
        """A reason's. Here a name or a comment stands alone, with no phrase around it to go by."""
        if values.get("by") == self._name:
            values = values | {"by": ERASED}
        if "comment" in values and values["comment"] in self._comments:
            values = values | {"comment": None}
        return self._fields(values, ("node", "tool", "decision"), self.data)

    def _turn(self, part: Any) -> Any:
        if isinstance(part, dict):
            return self._fields(part, ("role", "id", "type", "name"), self._turn)
        return list(map(self._turn, part)) if isinstance(part, list) else self.data(part)

    def channel(self, name: str, value: Any) -> Any:
        return (
            list(map(self.record, value))
            if name == "log"
            else self.data(value)
            if name in _CHANNELS
            else value
        )

    def checkpoint(self, body: Any) -> Any:
        (other, replaced, appended, *rest), metadata = body
        changed = [
            {name: self.channel(name, value) for name, value in each.items()} for each in (replaced, appended)
        ]
        return [[other, *changed, *rest], metadata]

    @staticmethod
    def _fields(value: dict[str, Any], kept: Collection[str], change: Callable[[Any], Any]) -> dict[str, Any]:
        return {name: item if name in kept else change(item) for name, item in value.items()}


def _escaped(text: str) -> str:
    return to_json(text)[1:-1]


def runs_with(tx: Transaction, tenant: str, name: str) -> list[str]:
    rows = tx.execute(
        """SELECT key FROM runs WHERE tenant = ? AND (
            EXISTS (SELECT 1 FROM requests WHERE run_key = key AND decided_by = ?)
            OR EXISTS (SELECT 1 FROM audit WHERE run_key = key AND actor = ? AND kind IN ('decision', 'status')))""",
        [tenant, name, name],
    )
    return [key for (key,) in rows.fetchall()]


def erase_from(tx: Transaction, key: str, name: str) -> bool:
    """False if the run is live and still needs the name or a comment. They then go when it ends."""
    run = runs.get(tx, runs.lock(tx, key))
    commented = "run_key = ? AND decided_by = ? AND decision IN ('approve', 'reject', 'retry', 'abort')"
    rows = tx.execute(f"SELECT value FROM requests WHERE {commented}", [key, name]).fetchall()
    comments = [comment for (value,) in rows if (comment := unpack(value)) is not None]
    tx.execute(f"UPDATE requests SET value = NULL WHERE {commented}", [key, name])
    tx.execute("UPDATE requests SET decided_by = ? WHERE run_key = ? AND decided_by = ?", [ERASED, key, name])
    by_person = "run_key = ? AND actor = ? AND kind IN ('decision', 'status')"
    tx.execute(f"UPDATE audit SET actor = ? WHERE {by_person}", [ERASED, key, name])
    thorough = _Eraser(name, comments, is_thorough=True)
    if run.status in FINAL:
        _rewrite(tx, run, thorough)
        return True
    is_at_rest = run.status in AT_REST or run.lease_until < time.time()
    if is_at_rest and not _is_in_a_call(tx, key, [name, *comments]):
        _rewrite(tx, run, _Eraser(name, comments, is_thorough=False))
        if not _rewrite(tx, run, thorough, is_trial=True):
            return True
    (waiting,) = tx.execute("SELECT erasing FROM runs WHERE key = ?", [key]).fetchone()
    tx.execute(
        "UPDATE runs SET erasing = ? WHERE key = ?", [pack([*(unpack(waiting) or ()), [name, comments]]), key]
    )
    return False


def finish(tx: Transaction, key: str) -> None:
    """For a run that has ended: what had to wait for that."""
    (waiting,) = tx.execute("SELECT erasing FROM runs WHERE key = ?", [key]).fetchone()
    if waiting:
        tx.execute("UPDATE runs SET erasing = NULL WHERE key = ?", [key])
        for name, comments in unpack(waiting):
            _rewrite(tx, runs.get(tx, key), _Eraser(name, comments, is_thorough=True))


def _is_in_a_call(tx: Transaction, key: str, values: list[Any]) -> bool:
    """A step that is run again must come to the same arguments, or it would count as a new write."""
    query = """SELECT call FROM ledger WHERE run_key = ?
        UNION ALL SELECT detail FROM requests WHERE run_key = ? AND kind = 'approval'"""
    calls = [unpack(body) for (body,) in tx.execute(query, [key, key]).fetchall()]
    given = to_json(
        [call.get(name) for call in calls for name in ("args", "unvalidated", "proposed")]
    ).casefold()
    return any(
        (_escaped(value) if isinstance(value, str) else to_json(value)).casefold() in given
        for value in values
    )


def _rewrite(tx: Transaction, run: RunRecord, eraser: _Eraser, is_trial: bool = False) -> bool:
    """Returns whether anything changed, or in a trial, would."""
    changes: list[tuple[str, list[Any]]] = []

    def rewrite(
        table: str, key: str, columns: str, where: str, given: list[Any], change: Callable[..., Any]
    ) -> None:
        names, target = key.split(), columns.split()[-1]
        query = f"SELECT {', '.join([*names, *columns.split()])} FROM {table} WHERE {where} AND {target} IS NOT NULL"
        for row in tx.execute(query, given).fetchall():
            if (body := change(*row[len(names) :])) is not None:
                tests = " AND ".join(f"{name} = ?" for name in names)
                changes.append((f"UPDATE {table} SET {target} = ? WHERE {tests}", [body, *row[: len(names)]]))

    def in_json(body: bytes) -> bytes | None:
        return None if (new := eraser.record(old := unpack(body))) == old else pack(new)

    for table, key, column in [
        ("run_data", "run_key", "outcome"),
        ("ledger", "run_key slot", "call"),
        ("ledger", "run_key slot", "result"),
        ("requests", "id", "detail"),
        ("audit", "run_key at ordinal", "kept"),
    ]:
        rewrite(table, key, column, "run_key = ?", [run.key], in_json)
    rewrite(
        "events", "run_key last_id", "body", "run_key = ?", [run.key], lambda body: _in_events(eraser, body)
    )
    rewrite(
        "calls", "run_key tool visit slot", "body", "run_key = ?", [run.key],
        lambda body: _in_state(eraser.record, PLAIN, body),
    )  # fmt: skip
    threads = [checkpoints.of_run(run.key)]
    if run.direct and run.thread:
        threads.append(("thread_id = ?", [run.thread.removeprefix(runs.DIRECT_THREAD)]))
    for where, given in threads:
        rewrite(
            "checkpoints", "thread_id namespace id", "encoding body", where, given,
            lambda encoding, body: _in_state(eraser.checkpoint, encoding, body),
        )  # fmt: skip
        rewrite(
            "checkpoint_writes", "thread_id namespace checkpoint_id task_id position", "channel encoding body",
            where, given,
            lambda channel, encoding, body: _in_state(lambda value: eraser.channel(channel, value), encoding, body),
        )  # fmt: skip
    if changes:  # its seals no longer fit
        changes.append(("UPDATE runs SET seal_key = NULL WHERE key = ?", [run.key]))
    for update in () if is_trial else changes:
        tx.execute(*update)
    return bool(changes)


def _in_state(change: Callable[[Any], Any], encoding: str, body: bytes) -> bytes | None:
    new = change(old := decode(encoding, body))
    return None if new == old else (as_plain if encoding == PLAIN else serializer().dumps_typed)(new)[1]


def _in_events(eraser: _Eraser, body: bytes) -> bytes | None:
    old = events.decode(body, "")
    new = [dataclasses.replace(e, data=eraser.record(e.data), visible=eraser.record(e.visible)) for e in old]
    pieces = defaultdict(list)  # a name may be split between tokens
    for event in (event for event in new if event.kind == "token"):
        pieces[event.data["visit"]].append(event.data)
    for tokens in pieces.values():
        if (erased := eraser.data(text := "".join(token["text"] for token in tokens))) != text:
            for token in tokens:
                token["text"], erased = erased, ""
    return None if new == old else events.encode(list(map(events.line, new)))
