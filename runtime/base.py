"""What a `Flow` and a `Gate` have in common. Each sync method is its async twin, run to the end."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from langchain_core.runnables import RunnableConfig

from handrail.checkpointers.store import MemoryStore
from handrail.compiler.passes import Compiled, FlowPath, compile_plan
from handrail.core.errors import InputError
from handrail.core.events import Event
from handrail.core.identity import ANONYMOUS, checked_id
from handrail.core.loops import run_sync
from handrail.core.runs import Run
from handrail.runtime import operations
from handrail.runtime.executor import Observer
from handrail.runtime.services import Services
from handrail.storage import lifecycle, runs
from handrail.storage.audit import AuditEvent
from handrail.storage.audit import of_run as audit_trail
from handrail.storage.location import open_database
from handrail.tools.decorator import is_langchain_tool

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
Listener = Callable[[Event], None]
Location = str | os.PathLike[str] | None
Models = Mapping[str, "BaseChatModel"] | None


def sync(method: Callable[Concatenate[R, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[R, P], T]:
    @wraps(method)
    def twin(self: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(method(self, *args, **kwargs))

    twin.__name__ = method.__name__.removeprefix("a")
    return twin


class Runtime:
    def __init__(
        self, compiled: Compiled, db: Location = None, tools: Sequence[Any] = (), models: Models = None
    ) -> None:
        self.name, self.description = compiled.plan.name, compiled.plan.description
        self.warnings = compiled.warnings
        self.services = Services(
            compiled, open_database(db, flow=(compiled.text.path, self.name)), tools, models or {}
        )
        self.store = MemoryStore(self.services.database)

    @classmethod
    def from_file(cls, path: FlowPath, db: Location, tools: Sequence[Any], models: Models) -> Self:
        if (
            is_langchain_tool(tools)
            or not isinstance(tools, Iterable)
            or not isinstance(models, Mapping | None)
        ):
            raise InputError("tools= takes a list, and models= a mapping of names to chat models")
        tools = list(tools)
        return cls(compile_plan(path, tools), db, tools, models)

    def _observer(
        self, config: RunnableConfig | None, listener: Listener | None, tokens: bool = False
    ) -> Observer:
        return Observer(config, listener, tokens, closings=self.services.closings)

    async def adecide(
        self,
        request_id: str,
        decision: str,
        value: Any = None,
        *,
        by: str | None = None,
        permissions: Iterable[str] = (),
        tenant: str | None = None,
        config: RunnableConfig | None = None,
        on_event: Listener | None = None,
    ) -> Run:
        """Answer a request and carry its run on. `permissions` are those of whoever decides."""
        decider, observer = operations.trusted_decider(by, permissions), self._observer(config, on_event)
        return await operations.decide(self.services, request_id, decision, value, decider, tenant, observer)

    async def acancel(self, run_id: str, *, by: str = ANONYMOUS, tenant: str | None = None) -> Run:
        """End a run from any process. It starts no further write, and only an unknown outcome still needs an answer."""
        return await self.services.database.write(
            lifecycle.cancel, checked_id("run id", run_id), tenant, checked_id("name", by)
        )

    async def aget(self, run_id: str, *, tenant: str | None = None) -> Run:
        """The run as it stands, without advancing it."""
        record = await self.services.database.read(runs.find, checked_id("run id", run_id), tenant)
        return await self.services.database.read(lifecycle.view, record.key)

    async def aaudit(self, run_id: str, *, tenant: str | None = None) -> list[AuditEvent]:
        """The run's audit trail, oldest first."""
        record = await self.services.database.read(runs.find, checked_id("run id", run_id), tenant)
        return await self.services.database.read(audit_trail, record.key)

    async def aclose(self) -> None:
        """Stop its runs, wait for their writes, and close connections. A later call opens them again."""
        await self.services.close()

    def close(self) -> None:
        """`aclose`, run to the end."""
        run_sync(self.services.close(blocked=asyncio._get_running_loop()))

    decide = sync(adecide)
    cancel = sync(acancel)
    audit = sync(aaudit)
    get = sync(aget)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
