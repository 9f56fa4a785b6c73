"""A worker: it advances one flow's due runs, through a DBOS queue on the flow's own PostgreSQL.

The `runs` table says what is due, so submitting is one transaction and needs no DBOS. Workers move due runs
onto the queue, which shares them out within the limits. Leases, not the queue, make one owner per run.
"""

import logging
import threading
import time
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import psycopg
import sqlalchemy
from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID

from handrail.core.data import digest
from handrail.core.errors import ConfigError, HandrailError, NotFoundError
from handrail.core.loops import run_sync, stop
from handrail.core.shares import share_of
from handrail.runtime import operations
from handrail.runtime.executor import Observer
from handrail.runtime.services import Services
from handrail.storage import queue, runs
from handrail.storage.postgres import PostgresDatabase
from handrail.storage.runs import lease_seconds

log = logging.getLogger("handrail")
POLL_SECONDS = 0.2
AT_ONCE = 200
_DBOS_IN_USE = threading.Lock()  # its state is global


class Worker:
    def __init__(
        self, services: Services, database: PostgresDatabase, concurrency: int, per_tenant: int | None
    ) -> None:
        self._services, self._database, self._flow = services, database, services.deployed.name
        self._queue = f"handrail-{digest(self._flow)}"
        self._concurrency, self._per_tenant = concurrency, per_tenant

    def serve(self, stopping: threading.Event, grace: float) -> None:
        """Until `stopping` is set. Runs then get `grace` seconds, and those still at work go back."""
        if not _DBOS_IN_USE.acquire(blocking=False):
            raise ConfigError("this process is already a worker; start a process for each flow")
        try:
            self._launch()
            self._work_until(stopping, grace)
        finally:
            _DBOS_IN_USE.release()

    def _work_until(self, stopping: threading.Event, grace: float) -> None:
        log.info("working on %s", self._flow)
        next_tidying = 0.0
        try:
            while not stopping.is_set():
                queued = 0
                try:
                    queued = self._queue_due_runs()
                    if time.monotonic() > next_tidying:
                        next_tidying = time.monotonic() + lease_seconds() / 3
                        self._tidy()
                except (HandrailError, sqlalchemy.exc.SQLAlchemyError) as error:
                    log.warning("could not look for work: %s", str(error).splitlines()[0])
                stopping.wait(0 if queued == AT_ONCE else POLL_SECONDS)
        finally:
            self._drain(grace)

    def _launch(self) -> None:
        self._database.read_now(lambda tx: None)  # so that a wrong URL is named in our words
        settings = self._database.settings
        engine = sqlalchemy.create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(**settings),
            pool_pre_ping=True,
            pool_size=8,
        )
        DBOS(
            config={
                "name": "handrail",
                "system_database_url": "postgresql://given@as/engine",  # read only for its dialect
                "system_database_engine": engine,
                "dbos_system_schema": "handrail_queue",
                "executor_id": uuid.uuid4().hex,
                "application_version": "1",  # a queued run is for whichever deployment comes to it
                "serializer": DBOSPortableJSONSerializer(),
                "sys_db_idle_transaction_timeout_sec": 10,
                "use_listen_notify": False,
                # It logs a traceback for each entry that was taken from a stalled worker.
                "log_level": "CRITICAL",
            }
        )

        @DBOS.workflow(name="advance")
        def advance(key: str) -> None:
            with suppress(CancelledError):
                run_sync(self._advance(key))

        self._workflow = advance
        DBOS.listen_queues([self._queue])
        DBOS.launch()
        DBOS.register_queue(
            self._queue,
            worker_concurrency=self._concurrency,
            partition_concurrency=self._per_tenant,
            partition_worker_concurrency=min(
                self._concurrency, self._per_tenant or share_of(self._concurrency)
            ),
            polling_interval_sec=POLL_SECONDS,
            on_conflict="always_update",
        )

    async def _advance(self, key: str) -> None:
        try:
            if run := await operations.work_on(self._services, key, Observer(is_worker=True)):
                log.info("%s %s", run.run_id, run.status)
        except NotFoundError:
            pass  # it was erased
        except HandrailError as error:
            log.warning("left a run to another worker: %s", error)
            await self._services.database.write(queue.wake, key)
        except Exception:
            log.exception("an unexpected error stopped a run")
            raise

    def _queue_due_runs(self) -> int:
        found = self._database.write_now(queue.find, self._flow, AT_ONCE)
        for run in found:
            # Every worker gives the same id, so a run is queued once each time that it falls due.
            with (
                SetWorkflowID(f"{run.key}@{run.due_at!r}"),
                SetEnqueueOptions(queue_partition_key=run.tenant),
            ):
                DBOS.enqueue_workflow(self._queue, self._workflow, run.key)
        self._database.write_now(queue.mark_queued, found)
        return len(found)

    def _tidy(self) -> None:
        """DBOS does not notice dead workers. An old entry whose run has no owner is one that they left."""
        old = datetime.fromtimestamp(time.time() - lease_seconds(), UTC).isoformat()
        quietly: dict[str, Any] = {
            "queue_name": self._queue,
            "load_input": False,
            "load_output": False,
            "limit": 1000,
        }
        left = DBOS.list_workflows(status=["PENDING", "ERROR"], dequeued_before=old, **quietly)
        done = DBOS.list_workflows(status="SUCCESS", completed_before=old, **quietly)
        done += [entry for entry in left if self._is_ownerless(entry.workflow_id.partition("@")[0])]
        if done:
            DBOS.delete_workflows([entry.workflow_id for entry in done])

    def _is_ownerless(self, key: str) -> bool:
        try:
            self._database.read_now(runs.get, key)
        except NotFoundError:
            return True
        return self._database.write_now(queue.wake, key)

    def _drain(self, grace: float) -> None:
        interrupt = threading.Timer(grace, lambda: run_sync(self._interrupt()))
        interrupt.start()
        DBOS.destroy(workflow_completion_timeout_sec=int(grace) + 60)
        interrupt.cancel()

    async def _interrupt(self) -> None:
        await stop(list(self._services.owners.values()))
