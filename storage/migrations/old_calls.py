"""Schema 2 kept a run's calls only in its graph state."""

from contextlib import suppress
from typing import Any

from handrail.core.data import decoding
from handrail.core.errors import StorageError
from handrail.storage import calls, checkpoints
from handrail.storage.database import Transaction
from handrail.storage.encoding import decode
from handrail.storage.runs import DIRECT_THREAD, ENDED


def fill_calls(tx: Transaction) -> None:
    live = tx.execute(f"SELECT key, direct, thread FROM runs WHERE status NOT IN {ENDED}").fetchall()
    for key, is_direct, thread in live:
        paths = {own: own[len(key) + 1 :] for own in checkpoints.threads_of_run(tx, key)}
        if is_direct and thread:
            paths[thread.removeprefix(DIRECT_THREAD)] = ""
        for thread_id, path in paths.items():
            with suppress(StorageError), decoding("a checkpoint"):  # its run says so when it is resumed
                for number, entry in enumerate(_log_of(tx, thread_id)):
                    if entry["kind"] == "call" and entry["tool"] and entry["args"] is not None:
                        call = calls.StoredCall(entry["args"], entry.get("omitted", []), entry["result"])
                        calls.record(tx, key, entry["tool"], path + entry["visit"], str(number), call)


def _log_of(tx: Transaction, thread_id: str) -> list[dict[str, Any]]:
    log: list[dict[str, Any]] = []
    chain, writes = checkpoints.load(tx, thread_id, "", None) or ([], [])
    for row in chain:
        (_, replaced, appended, *_), _ = decode(row.encoding, row.body)
        log = replaced.get("log", log) + appended.get("log", [])
    log += [entry for _, channel, *body in writes if channel == "log" for entry in decode(*body)]
    starts = [index for index, entry in enumerate(log) if entry["kind"] == "start"]
    return log[max(starts, default=0) :]
