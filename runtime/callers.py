"""Who is calling from a LangGraph app, on which thread, and from where in it."""

from dataclasses import dataclass
from typing import Self

from langchain_core.runnables import RunnableConfig

from handrail.core.errors import NotFoundError
from handrail.core.identity import Identity
from handrail.storage import runs
from handrail.storage.database import Transaction
from handrail.storage.runs import Origin, RunRecord


@dataclass(frozen=True)
class Caller:
    identity: Identity
    is_named: bool
    """The config has an identity, and the run must then be that user's."""
    thread: str | None
    """Set apart from the threads of `Flow.invoke`, whose conversations this caller must not see."""
    origin: Origin | None
    """Set if it is inside a graph's node."""
    went_back_to: str | None
    """The checkpoint that the outermost graph was told to go on from."""

    @classmethod
    def of(cls, config: RunnableConfig, default: Identity) -> Self:
        where = config.get("configurable", {})
        # Only an object counts, so that a client's JSON cannot claim one.
        who = given if isinstance(given := where.get("identity"), Identity) else default
        thread_id, namespace = where.get("thread_id"), where.get("checkpoint_ns")
        origin = None
        if namespace:
            path = "|".join(part.partition(":")[0] for part in namespace.split("|"))
            origin = Origin(where.get("checkpoint_map", {}).get("", ""), path)
        return cls(
            Identity.of(who.tenant, who.user, who.permissions, who.claims),
            who is given,
            None if thread_id is None else f"{runs.DIRECT_THREAD}{thread_id}",
            origin,
            config.get("metadata", {}).get("checkpoint_id") if origin else None,
        )

    @property
    def is_in_a_subgraph(self) -> bool:
        """For a caller that is itself a node."""
        return bool(self.origin and self.origin.graph)

    def own_run(self, tx: Transaction, run_id: object) -> RunRecord:
        """State can be edited, so it is trusted only to pick among this thread's own runs."""
        record = runs.find(tx, str(run_id), None)
        is_other_tenant = self.is_named and record.identity.tenant != self.identity.tenant
        if not record.direct or record.thread != self.thread or is_other_tenant:
            raise NotFoundError(f"this thread has no run '{record.id}'")
        return record
