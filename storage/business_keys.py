"""`once_per` keys. They belong to a tool and not to a flow, outlive their runs, and hold only digests."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from handrail.core.data import canonical, digest, pack, unpack
from handrail.storage.database import Transaction

Rule = tuple[str, ...]
"""The names of the arguments that form a key, sorted."""
Holder = tuple[str, str]
"""The run and slot of the write that has a key."""


class Key(NamedTuple):
    rule: Rule
    exact: str
    folded: str
    """Equal for keys that differ only in case, width or outer spaces."""


def keys_of(tenant: str, tool: str, rules: Iterable[Rule], args: dict[str, Any]) -> list[Key]:
    values = {rule: {name: args.get(name) for name in rule} for rule in sorted(set(rules))}
    return [
        Key(rule, digest(tenant, tool, named), "~" + digest(tenant, tool, _folded(named)))
        for rule, named in values.items()
    ]


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _folded(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_folded, value))
    text = unicodedata.normalize("NFKC", value if isinstance(value, str) else canonical(value))
    visible = "".join(character for character in text if unicodedata.category(character) != "Cf")
    return visible.casefold().strip()


def rules_of(tx: Transaction, tool: str) -> set[Rule]:
    """Those that any flow on the database has declared."""
    rows = tx.execute("SELECT arguments FROM business_key_rules WHERE tool = ?", [tool]).fetchall()
    return {tuple(unpack(names)) for (names,) in rows}


def declared_by(tx: Transaction, flow_name: str) -> set[tuple[str, Rule]]:
    query = "SELECT tool, arguments FROM business_key_rules WHERE flow_name = ?"
    return {(tool, tuple(unpack(names))) for tool, names in tx.execute(query, [flow_name]).fetchall()}


def declare(tx: Transaction, flow_name: str, rules: Collection[tuple[str, Rule]]) -> None:
    tx.execute("DELETE FROM business_key_rules WHERE flow_name = ?", [flow_name])
    for tool, rule in rules:
        tx.execute("INSERT INTO business_key_rules VALUES (?, ?, ?)", [tool, pack(rule), flow_name])


def holder(tx: Transaction, key: str) -> Holder | None:
    row = tx.execute("SELECT run_key, slot FROM business_keys WHERE key = ?", [key]).fetchone()
    return (row[0], row[1]) if row else None


def take(tx: Transaction, keys: Sequence[Key], taker: Holder, accepted: Collection[str]) -> bool:
    """All of them, or none. A folded key that is taken is no obstacle if a person has `accepted` it."""
    for key in [
        *(each.exact for each in keys),
        *(each.folded for each in keys if each.folded not in accepted),
    ]:
        insert = "INSERT INTO business_keys VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        if not tx.execute(insert, [key, *taker]).rowcount:
            free(tx, taker)
            return False
    for key in accepted:
        share(tx, key, taker)
    return True


def share(tx: Transaction, key: str, taker: Holder) -> None:
    """Take a key whether or not it is free. One that two writes have is never freed, by either."""
    tx.execute(
        """INSERT INTO business_keys VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET slot = ''
        WHERE (business_keys.run_key, business_keys.slot) <> (excluded.run_key, excluded.slot)""",
        [key, *taker],
    )


def free(tx: Transaction, taker: Holder) -> None:
    tx.execute("DELETE FROM business_keys WHERE run_key = ? AND slot = ?", taker)
