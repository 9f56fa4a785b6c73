"""Disk use is this machine's. Builds, releases and tickets are in operations.db, which stocks itself."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from handrail import ToolContext, ToolError, tool

HERE = Path(__file__).parent
Environment = Literal["staging", "production"]
SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS builds (build INTEGER PRIMARY KEY, state TEXT, starts INTEGER);
CREATE TABLE IF NOT EXISTS releases (environment TEXT PRIMARY KEY, build INTEGER);
CREATE TABLE IF NOT EXISTS tickets (id INTEGER PRIMARY KEY, title TEXT, opened_by TEXT);
INSERT OR IGNORE INTO builds VALUES (40, 'green', 1), (41, 'green', 1), (42, 'red', 0), (43, 'green', 0);
INSERT OR IGNORE INTO releases VALUES ('staging', 40), ('production', 40);
COMMIT;
"""


def _sql(statement: str, *values: object) -> list[dict[str, Any]]:
    with closing(sqlite3.connect(HERE / "operations.db", timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        return [dict(row) for row in db.execute(statement, values).fetchall()]


@tool("disk.usage", risk="read_only", cache="30s")
def disk_usage() -> dict[str, float]:
    """How full this machine's disk is."""
    usage = shutil.disk_usage(HERE)
    return {"free_gb": round(usage.free / 1e9, 1), "percent_used": round(100 * usage.used / usage.total)}


@tool("build.list", risk="read_only")
def builds() -> dict:
    """The latest builds, and what each environment runs."""
    return {
        "builds": _sql("SELECT build, state FROM builds ORDER BY build DESC LIMIT 10"),
        "live": _sql("SELECT * FROM releases"),
    }


@tool("build.get", risk="read_only")
def get_build(build: int) -> dict:
    """One build's state."""
    for row in _sql("SELECT build, state FROM builds WHERE build = ?", build):
        return row
    raise ToolError(f"There is no build {build}.")


@tool("ticket.list", risk="read_only")
def tickets() -> list[dict]:
    """The open tickets."""
    return _sql("SELECT * FROM tickets")


@tool("ticket.open", risk="write_reversible")
def open_ticket(title: str, ctx: ToolContext) -> dict:
    """Open a ticket in the user's name."""
    return _sql("INSERT INTO tickets VALUES (NULL, ?, ?) RETURNING id", title, ctx.user)[0]


@tool("release.switch", risk="write_reversible")
def switch(build: int, environment: Environment) -> dict:
    """Point an environment at a build."""
    (live,) = _sql("SELECT build FROM releases WHERE environment = ?", environment)
    restore(build, environment)
    return {"previous": live["build"]}


@tool("release.restore", risk="write_reversible", idempotent=True)
def restore(previous: int, environment: Environment) -> None:
    """Point an environment back at the build that it had."""
    _sql("UPDATE releases SET build = ? WHERE environment = ?", previous, environment)


@tool("release.verify", risk="read_only")
def verify(environment: Environment) -> dict:
    """Check that an environment's build starts."""
    (live,) = _sql(
        "SELECT build, starts FROM releases JOIN builds USING (build) WHERE environment = ?", environment
    )
    if not live["starts"]:
        raise ToolError(f"Build {live['build']} does not start on {environment}.")
    return {"environment": environment, "build": live["build"], "healthy": True}
