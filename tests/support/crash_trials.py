"""Kills the refund flow with SIGKILL, again and again, and prints what each trial left behind.

Run in a copy of flows/refund. Each trial forks, so that the libraries are imported only once.
"""

import contextvars
import functools
import inspect
import itertools
import json
import os
import random
import signal
import sqlite3
import sys
import time
import traceback
from contextlib import closing, contextmanager
from pathlib import Path

import handrail
import handrail.models.endpoint
import handrail.runtime.flow
import handrail.tools.mcp_client
from handrail.storage.batching import BatchingDatabase

sys.path.insert(0, str(Path.cwd()))
import shop

import tools

OPTIONS = json.loads(sys.argv[1])
WRITES = {"payment.refund": tools.refund, "customer.notify": tools.notify, "ticket.close": tools.close}
current = contextvars.ContextVar("write", default=None)
moments = itertools.count()
kill_at = None


def moment():
    if next(moments) == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)


def commit(database, jobs, original=BatchingDatabase._commit):
    writes = any(job.writes for job in jobs)
    if writes:
        moment()
    original(database, jobs)
    if writes:
        moment()


@contextmanager
def counted_transaction(original=shop.transaction):
    """Each effect is counted in its own transaction. An idempotent tool skips a key that it has seen."""
    if current.get() is None:
        with original() as db:
            yield db
        return
    moment()
    with original() as db:
        is_seen = db.execute("SELECT 1 FROM effects WHERE tool = ? AND key = ?", current.get()).fetchall()
        db.execute("INSERT INTO effects VALUES (?, ?)", current.get())
        yield db
        if is_seen and OPTIONS["idempotent"]:
            db.rollback()
    moment()


def counted(name, function):
    def write(ctx, **arguments):
        current.set((name, ctx.idempotency_key))
        return function(**arguments, **({"ctx": ctx} if function is tools.refund else {}))

    parameters = inspect.signature(function).parameters
    write = functools.wraps(function, updated=())(write)
    if "ctx" not in parameters:
        context = inspect.Parameter("ctx", inspect.Parameter.KEYWORD_ONLY)
        write.__signature__ = inspect.Signature([*parameters.values(), context])
    return handrail.tool(name, risk="write_irreversible", approval=False, idempotent=OPTIONS["idempotent"])(
        write
    )


def effects():
    with closing(sqlite3.connect(os.environ["SHOP_DB"])) as db:
        db.execute("CREATE TABLE IF NOT EXISTS effects (tool TEXT, key TEXT)")
        return [tool for (tool,) in db.execute("SELECT tool FROM effects")]


def carry_out():
    """What an operator does, from the start or after a crash. They check the shop before they answer."""
    asked = []
    with handrail.compile("flow.yaml", tools=[counted(*write) for write in WRITES.items()]) as flow:
        flow.invoke(OPTIONS["order"], run_id="r", permissions={"payment:refund"})
        run = flow.resume("r", force=True)
        while run.pending:
            request = run.pending[0]
            asked.append(request.kind)
            was_done = request.tool in effects()
            assert not (request.kind == "approval" and was_done)
            run = flow.decide(
                request.id, "approve" if request.kind == "approval" else "done" if was_done else "retry"
            )
    return {"status": run.status, "asked": asked, "effects": effects(), "moments": next(moments)}


def in_a_process(at_moment=None, after_seconds=None):
    global kill_at
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            kill_at = at_moment
            os.write(writer, json.dumps(carry_out()).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    if after_seconds is not None:
        time.sleep(after_seconds)
        os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    with os.fdopen(reader) as pipe:
        return json.loads(pipe.read() or "null")


def new_databases(numbers=itertools.count()):  # noqa: B008
    number = next(numbers)
    os.environ.update(HANDRAIL_DB=f"runs-{number}.db", SHOP_DB=f"shop-{number}.db")
    effects()


def main():
    BatchingDatabase._commit, shop.transaction = commit, counted_transaction
    chance = random.Random(OPTIONS["seed"])
    for _ in range(2):  # the first one warms the caches
        new_databases()
        started, whole = time.monotonic(), in_a_process()
        seconds = time.monotonic() - started
    points = range(whole["moments"])
    kills = [{"at_moment": point} for point in points[OPTIONS["first"] :: OPTIONS["every"]]]
    kills += [{"after_seconds": chance.uniform(0, seconds)} for _ in range(OPTIONS["random"])]
    for kill in kills:
        new_databases()
        was_killed = in_a_process(**kill) is None
        print(json.dumps({**kill, "was_killed": was_killed, **in_a_process()}), flush=True)


main()
