"""How long each command takes on a new project, and one worker against two."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

from growth import empty_folder, milliseconds
from job import REFERENCE, REQUEST
from stage import REFERENCE_SCRIPT, Cluster, print_table, scripted_model

import handrail

HANDRAIL = [sys.executable, "-m", "handrail.cli"]
COMMANDS = """--help, init other, check flow.yaml, tools flow.yaml, explain flow.yaml, graph flow.yaml, schema, test,
run flow.yaml Hello --run-id r, show r, runs, stats, memory, resume r, replay r, prune --older-than 1d,
erase --user nobody, chat flow.yaml, eval flow.yaml --cases flow.test.yaml --trials 1, decide nothing approve, cancel r,
serve flow.yaml --port 0, mcp flow.yaml --http --port 0, studio flow.yaml --port 0 --no-browser"""
READY = {"serve": b"Console:", "mcp": b"MCP:", "studio": b"Application started up", "worker": b"working on"}
REFUSED = ("decide", "cancel")  # there is nothing to decide or cancel, so these are timed to saying so
RUNS, MODEL_SECONDS = 300, 0.2


def until_it_answers(*command: str) -> None:
    """One that goes on is timed to the line which says that it is ready."""
    ready = next((READY[word] for word in command if word in READY), None)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        if ready:
            assert any(ready in line for line in process.stdout), command
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.communicate()
            assert process.returncode == any(word in command for word in REFUSED), command


def start_up(url: str) -> None:
    imports = partial(until_it_answers, sys.executable, "-c", "import langgraph.graph")
    rows = [["python -c 'import langgraph.graph'", milliseconds(imports, 3)]]
    os.environ["LANGGRAPH_NO_VERSION_CHECK"] = "true"
    with empty_folder(), scripted_model([{"prompt": "", "turns": [{"say": "Hello."}]}]):
        until_it_answers(*HANDRAIL, "init")
        for words in [*map(str.split, COMMANDS.split(",")), ["worker", "flow.yaml", "--db", url]]:
            tries = 1 if words[0] in ("init", "run") else 3
            rows.append(
                [f"handrail {words[0]}", milliseconds(partial(until_it_answers, *HANDRAIL, *words), tries)]
            )
    print_table(["Command", "ms"], rows)


def runs_a_second(workers: int, url: str) -> float:
    with handrail.compile(REFERENCE / "flow.yaml", db=url) as flow, ExitStack() as stack:
        for _ in range(workers):
            command = [*HANDRAIL, "worker", REFERENCE / "flow.yaml", "--db", url]
            worker = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            stack.callback(worker.kill)
            assert READY["worker"] in worker.stderr.readline()
        began = time.perf_counter()
        for run in [flow.submit(REQUEST) for _ in range(RUNS)]:
            while flow.get(run.run_id).status != "completed":
                time.sleep(0.1)
        return RUNS / (time.perf_counter() - began)


def main() -> None:
    with Cluster() as cluster, scripted_model(REFERENCE_SCRIPT, MODEL_SECONDS):
        rows = [[workers, runs_a_second(workers, cluster.new_database())] for workers in (1, 2)]
    print_table(["Workers, of 20 runs at once each", f"Runs a second, {MODEL_SECONDS} s model"], rows)
    with Cluster() as cluster:
        start_up(cluster.new_database())


if __name__ == "__main__":
    main()
