"""500 clients at once stream the reference run from `handrail serve`, with a model that takes a second."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time

import aiohttp
import psutil
from job import REFERENCE
from stage import REFERENCE_SCRIPT, print_table, scripted_model

CLIENTS, ROUNDS = 500, 8
TOKEN = "a-token-for-the-benchmark"


async def last_data(response: aiohttp.ClientResponse) -> dict:
    return json.loads([line async for line in response.content if line.startswith(b"data: {")][-1][6:])


async def by_task_api(http: aiohttp.ClientSession) -> str:
    async with http.post("/api/runs", json={"input": "Refund order A1."}) as started:
        run_id = (await started.json())["run_id"]
    async with http.get(f"/api/runs/{run_id}/events") as events:
        return (await last_data(events))["data"]["status"]


async def by_langserve(http: aiohttp.ClientSession) -> str:
    async with http.post("/reference/stream", json={"input": {"input": "Refund order A1."}}) as chunks:
        return (await last_data(chunks))["status"]


async def one_round(url: str) -> list[str]:
    headers, unlimited = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        url, headers=headers, connector=unlimited, raise_for_status=True
    ) as http:
        return await asyncio.gather(*(way(http) for way in [by_task_api, by_langserve] * (CLIENTS // 2)))


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder, scripted_model(REFERENCE_SCRIPT, delay=1):
        settings = {"HANDRAIL_TOKEN": TOKEN, "HANDRAIL_DB": f"{folder}/runs.db"}
        command = [sys.executable, "-m", "handrail.cli", "serve", REFERENCE / "flow.yaml", "--port", "0"]
        with subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = re.search(r"http://[^/]+", server.stdout.readline())[0]
                for number in range(1, ROUNDS + 1):
                    began = time.perf_counter()
                    completed = asyncio.run(one_round(url)).count("completed")
                    seconds, memory = (
                        time.perf_counter() - began,
                        psutil.Process(server.pid).memory_info().rss,
                    )
                    rows.append([number, completed, seconds, memory / 1e6])
            finally:
                server.terminate()
    print_table(["Round", f"Completed, of {CLIENTS}", "Seconds", "Server's memory, MB"], rows)


if __name__ == "__main__":
    main()
