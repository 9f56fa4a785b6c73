"""Binding what a flow talks to, models and MCP servers, and its limits."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from handrail.compiler.draft import Draft
from handrail.compiler.language.schema import ModelEntry, ServerEntry
from handrail.compiler.language.source import Text, typed
from handrail.core.environment import VARIABLE
from handrail.models.settings import ModelPlan
from handrail.nodes.plan import Limits
from handrail.tools.servers import Server

_RESERVED_PARAMS = ("model", "messages", "tools", "stream", "stream_options", "n")


def bind_limits(draft: Draft, inherited: Limits | None) -> None:
    """A sub-flow takes its caller's limits. It can tighten those of the whole run, but not loosen them."""
    entry = draft.flow.limits
    own: dict[str, Any] = entry.model_dump(exclude_unset=True) if entry else {}
    for name in ("max_tokens", "max_cost", "deadline") if inherited else ():
        if name in own and getattr(inherited, name) is not None:
            own[name] = min(own[name], getattr(inherited, name))
    draft.services.limits = replace(inherited or Limits(), **own)


def bind_models(draft: Draft, inherited: dict[str, ModelPlan]) -> None:
    entries: dict[str, ModelEntry] = draft.file.by_name(draft.flow.model, "a model")

    def bind(name: str, trail: tuple[str, ...]) -> ModelPlan:
        entry = entries[name]
        plan = ModelPlan(
            name,
            str(entry.id or name),
            entry.base_url and str(entry.base_url),
            entry.api_key and str(entry.api_key),
            entry.timeout,
            entry.retries,
            (entry.price.input, entry.price.output) if entry.price else None,
            typed(entry.params or {}),
        )
        if draft.services.is_stored:
            plan = draft.services.connections.model_for(draft.flow.flow, plan)
        else:
            draft.services.connections.models[str(draft.flow.flow), name] = plan
        if (other := entry.fallback) is None:
            return plan
        if other == name or (other in trail and other != trail[0]) or len(trail) > 10:
            draft.report.add(
                other, "bad-value", f"the fallbacks of '{name}' never end", "name another model, or remove it"
            )
        if other in (name, *trail) or len(trail) > 10:  # two models may well stand in for each other
            return plan
        if other in entries:
            return replace(plan, fallback=bind(str(other), (*trail, name)))
        return replace(plan, fallback=inherited.get(other) or replace(plan, name=str(other), id=str(other)))

    own = {name: bind(name, ()) for name in entries}
    draft.services.models = own | {name: plan for name, plan in inherited.items() if name not in own}
    for entry in entries.values():
        _check_settings(draft, [entry.id, entry.base_url, entry.api_key])
        _check_url(draft, entry.base_url)
        for name in entry.params or ():
            if name in _RESERVED_PARAMS:
                draft.report.add(name, "bad-value", f"Handrail sets '{name}' itself", "remove it")


def bind_servers(draft: Draft) -> None:
    for name, entry in draft.file.by_name(draft.flow.mcp, "an MCP server").items():
        if transport := _transport(draft, entry):
            server = Server(
                name, draft.file.folder, transport, entry.connect_timeout, entry.identity,
                str(entry.url or ""), _plain(entry.headers),
                {str(tenant): _plain(headers) for tenant, headers in entry.tenant_headers.items()},
                str(entry.command or ""), tuple(map(str, entry.args)), _plain(entry.env),
            )  # fmt: skip
            if draft.services.is_stored:
                server = draft.services.connections.server_for(draft.flow.flow, server)
            else:
                draft.services.connections.servers[str(draft.flow.flow), name] = server
            draft.services.servers[name] = server
        else:
            draft.file.lose("mcp", name)


def _plain(texts: dict[Text, Text]) -> dict[str, str]:
    return {str(name): str(value) for name, value in texts.items()}


def _transport(draft: Draft, entry: ServerEntry) -> str | None:
    report = draft.report
    if not (entry.url or entry.command):
        if not entry.lost("url", "command", "?"):
            report.add(
                entry.name,
                "missing-key",
                f"the server '{entry.name}' has neither 'url' nor 'command'",
                "add one",
            )
        return None
    kind, foreign = (
        ("url", ["command", "args", "env"]) if entry.url else ("command", ["headers", "tenant_headers"])
    )
    if entry.transport and (entry.transport == "stdio") == bool(entry.url):
        foreign.append("transport")
    for name in foreign:
        if name in entry.node:
            report.add(
                entry.node.key(name),
                "conflicting-keys",
                f"this '{name}' does not go with '{kind}'",
                "remove one of them",
            )
    headers = [value for group in (entry.headers, *entry.tenant_headers.values()) for value in group.values()]
    _check_settings(draft, [entry.url, entry.command, *entry.args, *entry.env.values(), *headers])
    _check_url(draft, entry.url)
    if not entry.url:
        return "stdio"
    is_sse = entry.transport == "sse" or (entry.transport is None and entry.url.rstrip("/").endswith("/sse"))
    return "sse" if is_sse else "streamable_http"


def _check_settings(draft: Draft, settings: Iterable[Text | None]) -> None:
    for setting in filter(None, settings):
        if "${" in VARIABLE.sub("", setting) or re.fullmatch(r"\$[A-Z_]+", setting):
            draft.report.add(
                setting,
                "bad-value",
                "this is not how a variable is written",
                "write ${NAME} or ${NAME:-default}",
            )


def _check_url(draft: Draft, url: Text | None) -> None:
    if url is not None and not url.startswith(("http://", "https://", "$")):
        draft.report.add(url, "bad-value", f"'{url}' is not a URL", "begin it with http:// or https://")
