"""A flow as `langgraph dev` wants it: a graph that leaves its checkpoints to the server."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.graph.state import CompiledStateGraph

from handrail.compiler.passes import FlowPath
from handrail.core.identity import Identity
from handrail.runtime.flow import Flow, compile
from handrail.runtime.graph import FlowGraph


def studio_graph(
    flow: Flow | FlowPath,
    *,
    db: str | os.PathLike[str] | None = None,
    tenant: str | None = None,
    user: str | None = None,
    permissions: Iterable[str] = (),
    claims: Mapping[str, Any] | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Everyone who can reach the server acts as this user. Runs, requests and the ledger go to `db`."""
    flow = flow if isinstance(flow, Flow) else compile(flow, db=db)
    flow.services.preload()
    return FlowGraph.of(flow.services, Identity.of(tenant, user, permissions, claims), checkpointer=None)
