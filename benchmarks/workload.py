"""Measures one side in one way, in a process of its own, and prints the figures as JSON."""

import asyncio
import json
import sqlite3
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

import baseline
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from reference import tools

import handrail

WARM_UP = 20
REQUEST = "The kettle leaks. I would like my money back for order A1."
OneRun = Callable[[], Awaitable[str]]


@asynccontextmanager
async def with_baseline(database: Path, streams: bool) -> AsyncIterator[OneRun]:
    async with AsyncSqliteSaver.from_conn_string(str(database)) as saver:
        graph = baseline.build().compile(saver)
        await saver.setup()
        # As durable as Handrail: each commit is synced, and each step waits for its commit.
        await saver.conn.execute("PRAGMA synchronous = FULL")

        async def run() -> str:
            arguments = {"messages": [("user", REQUEST)]}, {"configurable": {"thread_id": uuid.uuid4().hex}}
            if not streams:
                return (await graph.ainvoke(*arguments, durability="sync"))["messages"][-1].content
            parts = [
                part
                async for part in graph.astream(
                    *arguments, stream_mode=["messages", "updates"], durability="sync"
                )
            ]
            return parts[-1][1]["auditor"]["messages"][-1].content

        yield run


@asynccontextmanager
async def with_handrail(database: Path, streams: bool) -> AsyncIterator[OneRun]:
    own = [value for value in vars(tools).values() if asyncio.iscoroutinefunction(value)]
    async with handrail.compile(baseline.FLOW, db=database, tools=own) as flow:

        async def run() -> str:
            if streams:
                return [event async for event in flow.astream(REQUEST)][-1].run.output
            return (await flow.ainvoke(REQUEST)).output

        yield run


async def measure(side: str, runs: int, at_once: int, streams: bool, database: Path) -> dict[str, float]:
    async with {"baseline": with_baseline, "handrail": with_handrail}[side](database, streams) as run:

        async def work(count: int) -> None:
            for _ in range(count):
                assert (await run()).endswith("the ticket is closed.")

        await work(WARM_UP)
        cpu, wall = time.process_time(), time.perf_counter()
        await asyncio.gather(*(work(runs // at_once) for _ in range(at_once)))
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert list(tools.calls.values()) == [runs + WARM_UP] * 5, tools.calls
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {
        "cpu": cpu / runs * 1000,
        "wall": wall / runs * 1000,
        "stored": database.stat().st_size / (runs + WARM_UP) / 1000,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        options = json.loads(sys.argv[1])
        print(json.dumps(asyncio.run(measure(**options, database=Path(folder, "runs.db")))))
