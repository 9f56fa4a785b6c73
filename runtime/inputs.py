"""Checking what a run is started with."""

from collections.abc import Iterable, Mapping
from typing import Any

from typing_extensions import TypedDict

from handrail.core.data import plain, to_json
from handrail.core.errors import ConfigError, InputError
from handrail.core.identity import Identity, checked_id
from handrail.core.text import listing
from handrail.nodes.plan import Plan
from handrail.storage.runs import FlowText, RunRecord, new_key

MAX_INPUT_CHARACTERS = 5_000_000


class Start(TypedDict, total=False):
    tenant: str | None
    user: str | None
    permissions: Iterable[str]
    claims: Mapping[str, Any] | None
    thread: str | None
    run_id: str | None


def start_as(identity: Identity) -> Start:
    return Start(
        tenant=identity.tenant, user=identity.user, permissions=identity.permissions, claims=identity.claims
    )


def new_run(plan: Plan, text: FlowText, given: Any, start: Start) -> RunRecord:
    if not plan.nodes:
        raise ConfigError(
            f"'{plan.name}' has no agent and no step to run; add one, or use it with handrail.gate"
        )
    if unknown := start.keys() - Start.__annotations__.keys():
        raise TypeError(
            f"unknown option {listing(sorted(unknown))}; the options are {listing(Start.__annotations__)}, config"
        )
    identity = Identity.of(
        start.get("tenant"), start.get("user"), start.get("permissions") or (), start.get("claims")
    )
    key, run_id, thread = new_key(), start.get("run_id"), start.get("thread")
    return RunRecord(
        key,
        f"run_{key}" if run_id is None else checked_id("run id", run_id),
        identity,
        None if thread is None else checked_id("thread", thread),
        plan.name,
        text.digest,
        checked_input(plan, given),
    )


def checked_input(plan: Plan, given: Any) -> Any:
    try:
        given = plain(given, exact=True)
        if len(given if isinstance(given, str) else to_json(given)) > MAX_INPUT_CHARACTERS:
            raise ValueError(f"it has more than {MAX_INPUT_CHARACTERS} characters")
        if plan.input is None:
            if not isinstance(given, str):
                raise ValueError("it takes one text message; to pass fields, declare them under `input:`")
            return given
        if not isinstance(given, dict):
            raise ValueError(f"it takes an object with {listing(plan.input.schema.get('properties', ()))}")
        return plan.input.check(given).plain
    except ValueError as problem:
        raise InputError(f"the input does not fit the flow '{plan.name}': {problem}") from None
