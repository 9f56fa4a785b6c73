"""Databases from each schema version, each with a waiting run. They are never regenerated."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from support.project import call, result, say

from handrail.storage.migrations import migrations
from handrail.storage.postgres import in_dialect

pytestmark = pytest.mark.databases
FIXTURES = Path(__file__).parent / "stored"


def load(project, dump):
    """The dump is SQLite's. For PostgreSQL its rows go into the tables of that same version."""
    with closing(sqlite3.connect(project.db)) as old:
        old.executescript(dump.read_text("utf-8"))
        if not project.postgres_url:
            return
        with psycopg.connect(project.postgres_url) as new:
            new.execute("CREATE SCHEMA handrail; SET search_path = handrail")
            for (statement,) in old.execute(
                "SELECT sql FROM sqlite_master WHERE sql NOT NULL ORDER BY name <> 'flows', name <> 'runs', type DESC"
            ):
                new.execute(in_dialect(statement))
            for (table,) in old.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name <> 'flows', name <> 'runs'"
            ):
                for row in old.execute(f"SELECT * FROM {table}"):
                    new.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


@pytest.mark.parametrize("version", range(1, len(migrations()) + 1))
def test_a_waiting_run_from_each_schema_version_opens_whole_and_finishes(project, version):
    load(project, FIXTURES / f"schema-{version}.sql")
    shutil.copy(FIXTURES / "flow.yaml", project.folder)
    flow = project.compile()
    project.script("clerk", call("payment.refund", order_id="A", amount=199), say("both paid"), in_order=True)
    (request,) = flow.get("waiting").pending
    assert (flow.get("earlier").output, request.args["amount"]) == ("hello", 899)
    assert flow.store.get(("acme", "ana"), "language").value == {"value": "Norwegian"}
    run = flow.decide(request.id, "approve", by="ben")
    assert (run.status, run.output, project.paid()) == ("completed", "both paid", [899])
    assert (
        "already been made" in project.told()[-1]
        and project.model.requests[-1]["messages"][2]["content"] == "hello"
    )
    assert [event.subject for event in flow.audit("waiting") if event.kind == "tool"].count(
        "payment.refund"
    ) == 3
    project.script("clerk", call("payment.refund", order_id="A", amount=1), say())
    project.script("sorter", result(has_orders=False))
    flow.invoke("again", tenant="acme", user="ana", permissions={"pay"})
    assert "already taken" in project.told()[-1]
