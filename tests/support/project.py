"""A folder with a flow in it, a scripted model over HTTP, and the command line."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from textwrap import dedent

import psycopg
import pytest

import handrail
from handrail.evaluation.script import Part, Script
from handrail.evaluation.server import ScriptedServer
from handrail.storage.encoding import PLAIN, from_plain

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
HANDRAIL = [sys.executable, "-m", "handrail.cli"]


def call(name, /, **arguments):
    return {"calls": [{name: arguments}]}


def together(*turns):
    return {"calls": [one for turn in turns for one in turn["calls"]]}


def result(**fields):
    return {"result": fields}


def say(text="done"):
    return {"say": text}


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value


def require_program(name, folder=None):
    if not shutil.which(name, path=folder):
        (pytest.fail if os.environ.get("HANDRAIL_NO_SKIPS") else pytest.skip)(f"{name} is not installed")


class Project(ExitStack):
    def __init__(self, folder, monkeypatch, postgres_url=None):
        super().__init__()
        self.folder, self.db, self.monkeypatch = folder, folder / "runs.db", monkeypatch
        self.postgres_url, self.url = postgres_url, postgres_url or f"sqlite:///{self.db}"
        self.model = self.enter_context(ScriptedServer(Script([])))
        monkeypatch.setenv("OPENAI_BASE_URL", self.model.url)
        monkeypatch.setenv("HANDRAIL_MODEL", "scripted")
        monkeypatch.setenv("HANDRAIL_DB", self.url)
        monkeypatch.setenv("EFFECTS", str(folder / "effects.jsonl"))
        monkeypatch.setenv("SHOP_DB", str(folder / "shop.db"))
        shutil.copy(SUPPORT / "shop_tools.py", folder / "tools.py")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def compile(self, text=None, **options):
        if text:
            self.write("flow.yaml", text)
        return self.enter_context(handrail.compile(self.folder / "flow.yaml", **options))

    def one_agent(self, names="payment.refund, order.query", more="", **options):
        return self.compile(
            f"flow: test\nagent:\n  - {{name: clerk, system: clerk, tools: [{names}]}}\n{dedent(more)}",
            **options,
        )

    def example(self, name):
        """A copy of a flow that ships with the project, with its script."""
        shutil.copytree(
            ROOT / "flows" / name, self.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db")
        )
        self.model.script = Script.load(
            own if (own := ROOT / f"tests/scripts/{name}.yaml").exists() else self.folder / "flow.test.yaml"
        )

    def script(self, prompt, *turns, **options):
        self.model.script.parts.insert(0, Part(prompt, list(turns), **options))

    def effects(self, tool=None):
        path = self.folder / "effects.jsonl"
        entries = map(json.loads, path.read_text().splitlines()) if path.exists() else []
        return [(name, args) if tool is None else args for name, args in entries if tool in (None, name)]

    def paid(self):
        return [args["amount"] for args in self.effects("payment.refund")]

    def told(self):
        """The tool messages of the model's last request."""
        return [
            message["content"] for message in self.model.requests[-1]["messages"] if message["role"] == "tool"
        ]

    def offered(self, request=-1):
        return [tool["function"]["name"] for tool in self.model.requests[request].get("tools", ())]

    def query(self, sql, database=None):
        if self.postgres_url and not database:
            with psycopg.connect(self.postgres_url, options="-c search_path=handrail") as connection:
                rows = connection.execute(sql)
                return rows.fetchall() if rows.description else []
        with closing(sqlite3.connect(database or self.db)) as connection, connection:
            return connection.execute(sql).fetchall()

    def stored(self):
        """Every value in the database, with checkpoints unpacked."""
        tables = (
            "flows",
            "runs",
            "run_data",
            "threads",
            "ledger",
            "business_keys",
            "requests",
            "audit",
            "memory",
        )
        rows = [row for table in tables for row in self.query(f"SELECT * FROM {table}")]
        for table in ("checkpoints", "checkpoint_writes"):
            rows += [
                from_plain(body) if kind == PLAIN else body
                for kind, body in self.query(f"SELECT encoding, body FROM {table}")
            ]
        return str(rows)

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen([*HANDRAIL, *arguments], text=True, **pipes))
        self.callback(process.kill)
        return process

    def cli(self, *arguments, expect=0, stdin=""):
        done = subprocess.run([*HANDRAIL, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, expect=0):
        return json.loads(self.cli(*arguments, "--json", expect=expect).stdout)
