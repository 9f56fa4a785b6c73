"""Plays two complaints through the real command line, or opens the console, with a scripted model."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import shop

from handrail.evaluation.script import Script
from handrail.evaluation.server import ScriptedServer

HERE = Path(__file__).parent
FLOW = os.path.relpath(HERE / "flow.yaml")
AS_ANA = ["--user", "ana", "--permission", "payment:refund"]


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def handrail(*arguments: str, expect: int = 0) -> None:
    print(f"$ handrail {shlex.join(arguments)}", flush=True)
    status = subprocess.run(
        [sys.executable, "-m", "handrail.cli", *arguments], stdin=subprocess.DEVNULL
    ).returncode
    if status != expect:
        sys.exit(f"The demo stopped: that command exited with {status}, not {expect}.")


def show_refunds() -> None:
    with shop.transaction() as db:
        refunds = [
            f"{row['cents'] / 100:g} for {row['order_id']}" for row in db.execute("SELECT * FROM refunds")
        ]
    print(f"Refunds in the shop's database: {', '.join(refunds)}", flush=True)


def open_request(run_id: str) -> str:
    shown = subprocess.check_output([sys.executable, "-m", "handrail.cli", "show", run_id, "--json"])
    return str(json.loads(shown)["pending"][0]["id"])


def play() -> None:
    say("Check the flow.")
    handrail("check", FLOW)
    say("A refund of 199. The model asks for it twice; it is paid once.")
    handrail("run", FLOW, "Order A-1001 arrived cracked.", *AS_ANA)
    show_refunds()
    say("A refund of 899 needs approval, so the process exits with nothing more paid.")
    handrail("run", FLOW, "Order A-1002 never came.", "--run-id", "espresso", *AS_ANA, expect=3)
    show_refunds()
    say("A new process approves it, and the run goes on from where it stopped.")
    handrail("decide", open_request("espresso"), "approve", "--by", "ben")
    show_refunds()
    say("What happened is on record.")
    handrail("show", "espresso")


def open_console() -> None:
    say("Ask about order A-1001, A-1002 or A-1003. Ctrl-C ends the demo, and nothing is kept.")
    with suppress(KeyboardInterrupt):
        handrail("serve", FLOW, "--port", "0", "--open")


def main() -> None:
    print("The model's replies in this demo are scripted (flows/refund/flow.test.yaml), so it needs no key.")
    print("Everything else is real: the graph, the tools, the MCP server, the databases and the processes.")
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(Script.load(HERE / "flow.test.yaml"), delay=0.2) as model,
    ):
        os.environ.update(
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY="none",
            HANDRAIL_MODEL="scripted",
            HANDRAIL_DB=f"sqlite:///{folder}/runs.db",
            SHOP_DB=f"{folder}/shop.db",
        )
        (open_console if sys.argv[1:] == ["console"] else play)()


if __name__ == "__main__":
    main()
