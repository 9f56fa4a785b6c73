"""The commands that end or remove things: `cancel`, `prune`, `erase` and `memory`."""

from typing import Annotated

from typer import Option

from handrail.cli.history import as_time, print_records
from handrail.cli.options import AsJson, By, Db, RunId, Tenant, User, database_at, own_name
from handrail.cli.reporting import print_json
from handrail.core.durations import time_ago
from handrail.core.errors import InputError, NotFoundError
from handrail.core.identity import DEFAULT_TENANT, checked_id
from handrail.core.text import counted
from handrail.storage import lifecycle, retention
from handrail.storage import memory as memory_rows

OneTenant = Annotated[str, Option("--tenant", metavar="TENANT", help="The user's tenant.")]


def _report(as_json: bool, data: dict[str, object], sentence: str) -> None:
    if as_json:
        print_json(data)
    else:
        print(sentence)


def cancel(
    run_id: RunId, by: By = None, tenant: Tenant = None, db: Db = None, as_json: AsJson = False
) -> None:
    """End a run. It makes no further call, and only an unknown outcome still needs an answer."""
    with database_at(db, as_json) as database:
        run = database.write_now(lifecycle.cancel, checked_id("run id", run_id), tenant, own_name(by))
    _report(as_json, run.as_data(), f"{run.run_id} cancelled")
    if run.pending and not as_json:
        from handrail.cli.display import console, print_next_steps

        print_next_steps(run, db, console())


def prune(
    older_than: Annotated[str, Option(metavar="DURATION", help="Since the run ended, such as 30d.")],
    tenant: Tenant = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Remove old runs that have ended. Live runs and once_per keys always stay."""
    with database_at(db, as_json) as database:
        count = retention.prune(
            database, time_ago(older_than), None if tenant is None else checked_id("tenant", tenant)
        )
    _report(as_json, {"runs": count}, f"Removed {counted(count, 'run')}.")


def erase(
    user: Annotated[str, Option("--user", metavar="USER", help="Whose data to erase.")],
    tenant: OneTenant = DEFAULT_TENANT,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Erase one user's runs, live ones too, with their audit trails, and the user's memory."""
    with database_at(db, as_json) as database:
        erased = retention.erase(database, checked_id("tenant", tenant), checked_id("user", user))
    what = f"{counted(erased.runs, 'run')} and {counted(erased.memories, 'memory item')}"
    sentence = f"Erased {what} in the tenant {tenant}."
    counts: dict[str, object] = {"runs": erased.runs, "memories": erased.memories}
    if erased.live_runs:
        counts["live_runs"] = erased.live_runs
        sentence += f" The name stays in {counted(erased.live_runs, 'run')} of others, until each has ended."
    _report(as_json, counts, sentence)


def memory(
    user: User = None,
    delete: Annotated[str | None, Option(metavar="KEY", help="Delete this entry of the user's.")] = None,
    tenant: OneTenant = DEFAULT_TENANT,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """List or delete durable memory."""
    with database_at(db, as_json) as database:
        owner = checked_id("tenant", tenant), None if user is None else checked_id("user", user)
        if delete is not None:
            if user is None:
                raise InputError("--delete needs --user")
            if not database.write_now(memory_rows.delete, *owner, checked_id("key", delete)):
                raise NotFoundError(f"{user} has no memory '{delete}' in the tenant {tenant}")
        entries = [
            {
                "user": e.user,
                "key": e.key,
                "value": e.value,
                "source": e.source,
                "expires": e.expires_at and as_time(e.expires_at),
            }
            for e in database.read_now(memory_rows.find, *owner)
        ]
    if as_json:
        print_json({"memory": entries})
    else:
        print_records(entries, f"Nothing is remembered in the tenant {tenant}.")
