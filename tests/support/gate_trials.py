"""Kills and races `create_agent` with a gate's tools, and prints what each trial left behind.

Each process is a fork, so that the libraries are imported only once.
"""

import json
import os
import signal
import sqlite3
import sys
import time
import traceback
from pathlib import Path

from agents import prebuilt
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

import handrail
import handrail.runtime.gate

OPTIONS = json.loads(sys.argv[1])
after_paying = None


@handrail.tool("pay", risk="write_irreversible", approval="args.amount > 500")
def pay(amount: int, note: str, ctx: handrail.ToolContext):
    """Pay."""
    with Path(f"paid-{ctx.user}").open("a") as paid:
        paid.write(f"{amount}\n")
    if after_paying:
        after_paying()


def paid(user):
    return Path(f"paid-{user}").read_text().split() if Path(f"paid-{user}").exists() else []


def invoke(user, given, durability=None):
    with handrail.gate("rules.yaml", tools=[pay]) as gate:
        agent = prebuilt(gate.tools, SqliteSaver(sqlite3.connect(f"{user}.db", check_same_thread=False)))
        config = {"configurable": {"thread_id": user}}
        if isinstance(given, dict):
            config["configurable"]["identity"] = handrail.Identity("acme", user)
        state, asked = agent.invoke(given, config, durability=durability), []
        while (waiting := state.get("__interrupt__")) and OPTIONS["trial"] == "kill":
            (request,) = waiting[0].value["pending"]
            asked.append(request["code"])
            gate.decide(request["id"], "done" if request["kind"] == "outcome_unknown" else "reject")
            state = agent.invoke(None, config)
        return asked + [
            each["id"] for shown in state.get("__interrupt__", ()) for each in shown.value["pending"]
        ]


def fork(*arguments, then=None):
    global after_paying
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            after_paying = then
            os.write(writer, json.dumps(invoke(*arguments)).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)

    def result():
        os.waitpid(child, 0)
        with os.fdopen(reader) as pipe:
            return json.loads(pipe.read() or "null")

    return result


def kill(user, number):
    """With `exit`, nothing of the thread has been saved, and the app sends the message again, with or without its id."""
    message = {"messages": [{"role": "user", "content": "small", "id": "m" if number % 2 else None}]}
    durability = ("sync", "async", "exit")[number % 3]
    assert fork(user, message, durability, then=lambda: os.kill(os.getpid(), signal.SIGKILL))() is None
    return fork(user, message if durability == "exit" else None)()


def race(user, number):
    (request_id,) = fork(user, {"messages": [("user", "large")]})()
    answer = Command(resume={"request_id": request_id, "decision": "approve"})
    return [result() for result in [fork(user, answer, then=lambda: time.sleep(0.2)) for _ in range(2)]]


for number in range(OPTIONS["count"]):
    outcome = {"kill": kill, "race": race}[OPTIONS["trial"]](f"user{number}", number)
    print(json.dumps({"outcome": outcome, "paid": paid(f"user{number}")}), flush=True)
