"""Loading the databases that earlier versions left."""

import sqlite3
from contextlib import closing

import psycopg

from handrail.storage.postgres import in_dialect
from support.project import ROOT

FIXTURES = ROOT / "tests/stored"
WAITING = FIXTURES / "waiting"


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
