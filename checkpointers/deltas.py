"""A checkpoint is stored as what changed since its parent, so each message is stored once."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

_TABLES = ("channel_values", "channel_versions", "versions_seen")
_tables_of = itemgetter(*_TABLES)


@dataclass(frozen=True)
class Base:
    """What must be remembered of a checkpoint to describe its child."""

    id: str
    tables: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, checkpoint: Any) -> "Base":
        # LangGraph goes on changing these containers in place. Their items it treats as immutable.
        return cls(
            checkpoint["id"],
            {
                "channel_values": {
                    name: value.copy() if type(value) is list else value
                    for name, value in checkpoint["channel_values"].items()
                },
                "channel_versions": checkpoint["channel_versions"].copy(),
                "versions_seen": {node: seen.copy() for node, seen in checkpoint["versions_seen"].items()},
            },
        )


NOTHING = Base("", {table: {} for table in _TABLES})


def describe(base: Base, checkpoint: Any) -> list[Any]:
    """[other fields, values set, items appended, versions set, versions seen, names removed]"""
    old_values, old_versions, old_seen = _tables_of(base.tables)
    values, versions, seen = _tables_of(checkpoint)
    newer = dict(versions.items() - old_versions.items())
    replaced, appended = {}, {}
    for name, value in values.items():
        if name in old_values and name in versions and name not in newer:
            continue
        old = old_values.get(name)
        if type(value) is list and type(old) is list and old and value[: len(old)] == old:
            appended[name] = value[len(old) :]
        else:
            replaced[name] = value
    return [
        {key: value for key, value in checkpoint.items() if key not in _TABLES and key != "id"},
        replaced,
        appended,
        newer,
        {node: read for node, read in seen.items() if old_seen.get(node) != read},
        [list(base.tables[table].keys() - checkpoint[table].keys()) for table in _TABLES],
    ]


def rebuild(checkpoint_id: str, changes: list[list[Any]]) -> dict[str, Any]:
    """Apply freshly decoded changes, oldest first. They are used up."""
    tables: dict[str, dict[str, Any]] = {table: {} for table in _TABLES}
    for _, replaced, appended, versions, seen, removed in changes:
        for table, updates, names in zip(tables.values(), (replaced, versions, seen), removed, strict=True):
            table.update(updates)
            for name in names:
                del table[name]
        for name, items in appended.items():
            tables["channel_values"][name].extend(items)
    return {**changes[-1][0], "id": checkpoint_id, **tables}
