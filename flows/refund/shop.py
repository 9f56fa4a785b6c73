"""A small shop in SQLite: the file named by SHOP_DB, or shop.db here. It stocks itself on first use."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, item TEXT, total_cents INTEGER, tracking TEXT, ticket TEXT DEFAULT 'open', note TEXT
);
CREATE TABLE IF NOT EXISTS refunds (id INTEGER PRIMARY KEY, order_id TEXT, cents INTEGER, paid_by TEXT);
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, order_id TEXT, text TEXT);
INSERT OR IGNORE INTO orders (id, item, total_cents, tracking) VALUES
    ('A-1001', 'Cast-iron casserole', 19900, 'PK-71'),
    ('A-1002', 'Espresso machine', 89900, 'PK-72'),
    ('A-1003', 'Bread knife', 4450, 'PK-73');
COMMIT;
"""


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(
        sqlite3.connect(os.environ.get("SHOP_DB") or Path(__file__).with_name("shop.db"), timeout=30)
    ) as shop:
        shop.row_factory = sqlite3.Row
        shop.executescript(SCHEMA)
        with shop:
            yield shop
