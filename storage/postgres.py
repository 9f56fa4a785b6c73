"""PostgreSQL, for many machines. Handrail's tables are in a schema of their own."""

import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from handrail.core.errors import ConfigError
from handrail.storage.batching import BatchingDatabase, Queued
from handrail.storage.database import Rows, Transaction
from handrail.storage.migrations import migrate

OUTAGE_SECONDS = 20
CONNECTIONS = 4
MIGRATION_LOCK = 0x68616E647261696C
# A process that is stopped in mid-transaction must not hold its runs' rows for ever.
_SESSION = """SET search_path = handrail; SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed'"""
_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "20000",
    "keepalives_idle": "10",
    "application_name": "handrail",
}


@lru_cache(maxsize=512)
def in_dialect(sql: str) -> bytes:
    if "CREATE TABLE" in sql or "ADD COLUMN" in sql:  # ids and paths are compared byte by byte, as in SQLite
        sql = (
            sql.replace(" BLOB", " BYTEA").replace(" TEXT", ' TEXT COLLATE "C"').replace(" WITHOUT ROWID", "")
        )
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


class _Transaction:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Rows:
        return psycopg.RawCursor(self._connection).execute(in_dialect(sql), parameters or None)


def _is_transient(error: BaseException) -> bool:
    """A lost connection, a server that is restarting, or a deadlock. Not a full disk."""
    state = getattr(error, "sqlstate", None)
    return (
        state.startswith(("08", "25P03", "40", "57P"))
        if state
        else isinstance(error, psycopg.OperationalError)
    )


class PostgresDatabase(BatchingDatabase):
    engine_errors = (psycopg.Error,)
    threads = CONNECTIONS

    def __init__(self, url: str) -> None:
        try:
            self.settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:  # whose text may hold the password
            raise ConfigError(
                "the database URL is not valid; write postgresql://USER:PASSWORD@HOST/NAME"
            ) from None
        super().__init__()

    @property
    def name(self) -> str:
        return f"{self.settings.get('dbname', '')} on {self.settings.get('host', 'this machine')}"

    def purge(self) -> None:
        """No client can: the server reuses its log and its dead rows in its own time."""

    def _reset(self) -> None:
        super()._reset()
        self._pool: ConnectionPool[Any] | None = None
        self._lock = threading.Lock()

    def _disconnect(self) -> None:
        with self._lock:
            if self._pool:
                self._pool.close()
                self._pool = None

    def _attempt(self, jobs: list[Queued]) -> list[Queued]:
        """A commit whose answer was lost is run again. Every store treats its own earlier row safely."""
        attempt = super()._attempt
        try:
            return attempt(jobs)
        except psycopg.Error as error:
            if self._pool is None or not _is_transient(error):  # a database that never answered is a mistake
                raise
        timeout = stop_after_delay(OUTAGE_SECONDS)
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=timeout,
            wait=wait_random_exponential(0.05, 1),
            reraise=True,
        )
        try:
            return retrying(attempt, jobs)
        except PoolTimeout as error:  # whose text speaks of the last attempt alone
            raise psycopg.OperationalError(f"it has not answered for {OUTAGE_SECONDS} seconds") from error

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[Transaction]:
        with self._lock:
            pool = self._pool = self._pool or self._open()
        with pool.connection(timeout=2) as connection:
            if not writes:
                yield _Transaction(connection)
                return
            with connection.transaction():
                yield _Transaction(connection)

    def _open(self) -> "ConnectionPool[Any]":
        with psycopg.connect(**self.settings) as connection:
            if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise ConfigError(f"the database's encoding is {encoding}; create it with ENCODING 'UTF8'")
            connection.execute(_SESSION)
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
            # Asked first, since even IF NOT EXISTS needs the right to create a schema.
            if connection.execute("SELECT to_regnamespace('handrail')").fetchone() == (None,):
                connection.execute("CREATE SCHEMA handrail")
            elif connection.execute("SELECT current_schema()").fetchone() == (None,):
                raise ConfigError(f"the role '{connection.info.user}' has no rights on the schema 'handrail'")
            migrate(_Transaction(connection))
        return ConnectionPool(
            kwargs=self.settings | {"autocommit": True},
            min_size=1,
            max_size=CONNECTIONS,
            configure=lambda connection: connection.execute(_SESSION).close(),
            reconnect_timeout=2,  # it backs off without limit, and `_attempt` asks again anyway
            open=True,
        )
