"""Measures one job, in a process of its own, and prints the figures as JSON."""

import asyncio
import gc
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path

import psutil
from job import ANSWER, REFERENCE, REQUEST, Job

TOKEN = "a-token-for-the-benchmark"


@asynccontextmanager
async def served(job: Job):
    """A side under LangServe, in another process. Yields a run, and that process's clock."""
    import aiohttp

    ours = job.side == "ours"
    command = (
        ["handrail.cli", "serve", REFERENCE / job.flow, "--port", "0", "--db"]
        if ours
        else ["sides.baseline_server"]
    )
    with subprocess.Popen(
        [sys.executable, "-m", *command, job.database],
        cwd=Path(__file__).parent,
        env=os.environ | {"HANDRAIL_TOKEN": TOKEN},
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            url, process = (
                re.search(r"http://[\d.:]+", server.stdout.readline())[0],
                psutil.Process(server.pid),
            )
            body = {
                "input": {"input": REQUEST} if ours else {"messages": [{"role": "user", "content": REQUEST}]}
            }
            async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {TOKEN}"}) as http:

                async def run() -> str:
                    async with http.post("/reference/invoke", json=body, raise_for_status=True) as response:
                        output = (await response.json())["output"]
                    return output["output"] if ours else output["messages"][-1]["content"]

                yield run, lambda: sum(process.cpu_times()[:2])
        finally:
            server.terminate()


@asynccontextmanager
async def in_process(job: Job):
    async with import_module(f"sides.{job.side}").opened(job) as run:
        yield run, time.process_time
    from tally import calls

    assert job.mcp or calls.total() == (job.runs + job.warm_up) * (5 if job.flow == "flow.yaml" else 200), (
        calls
    )


async def repeat(run: Callable[[], Awaitable[str]], count: int) -> None:
    for _ in range(count):
        assert await run() == ANSWER


async def measure(job: Job) -> dict[str, float]:
    if job.collects_rarely:
        gc.set_threshold(*import_module("handrail.cli.__main__").GC_THRESHOLDS)
    async with (served if job.way == "langserve" else in_process)(job) as (run, cpu_clock):
        await asyncio.gather(*(repeat(run, 1) for _ in range(job.warm_up)))
        cpu, wall = cpu_clock(), time.perf_counter()
        await asyncio.gather(*(repeat(run, job.runs // job.at_once) for _ in range(job.at_once)))
        cpu, wall = cpu_clock() - cpu, time.perf_counter() - wall
    file = Path(job.database)
    return {
        "cpu": cpu / job.runs * 1000,
        "wall": wall / job.runs * 1000,
        "rate": job.runs / wall,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (1e6 if sys.platform == "darwin" else 1e3),
        "stored": file.stat().st_size / (job.runs + job.warm_up) / 1000 if file.is_file() else 0,
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(Job(**json.loads(sys.argv[1]))))))
