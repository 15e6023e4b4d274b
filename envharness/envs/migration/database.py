"""The two SQLite databases, and the verifier that compares them."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from envharness.envs.migration.generator import Row, Task

NEW_COLUMNS = {
    "plans": ("name", "price_cents"),
    "customers": ("email", "name", "phone", "signed_up", "plan_id"),
}

_SCHEMA = """
PRAGMA foreign_keys = ON;
CREATE TABLE legacy_plans (code, label, price);
CREATE TABLE legacy_customers (email, company, phone, since, plan, status, revision);
CREATE TABLE plans (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, price_cents INTEGER NOT NULL
);
CREATE TABLE customers (
    id INTEGER PRIMARY KEY AUTOINCREMENT, email TEXT NOT NULL, name TEXT NOT NULL,
    phone TEXT NOT NULL, signed_up TEXT NOT NULL, plan_id INTEGER NOT NULL REFERENCES plans (id)
);
"""
_CONTENTS = {
    "plans": "SELECT id, name, price_cents FROM plans ORDER BY id",
    "customers": "SELECT c.id, email, c.name, phone, signed_up, p.name FROM customers c "
    "JOIN plans p ON p.id = plan_id ORDER BY c.id",
}


class Database:
    """Table names are checked by the caller against `NEW_COLUMNS`; values are always bound."""

    def __init__(self, image: bytes | None = None) -> None:
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        if image:
            self._connection.deserialize(image)
            self._connection.execute("PRAGMA foreign_keys = ON")
        else:
            self._connection.executescript(_SCHEMA)

    @staticmethod
    def starting(task: Task) -> "Database":
        database = Database()
        with database._connection as connection:
            for table, rows in (("plans", task.legacy_plans), ("customers", task.legacy_customers)):
                marks = ", ".join(f":{column}" for column in rows[0])
                connection.executemany(f"INSERT INTO legacy_{table} VALUES ({marks})", rows)
        if task.already_moved:
            database.insert("plans", task.plans)
            moved = task.customers[: task.already_moved]
            database.insert("customers", database.with_plan_ids(moved))
        return database

    def image(self) -> bytes:
        return self._connection.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.image(),)

    def close(self) -> None:
        self._connection.close()

    def page(self, table: str, cursor: int, size: int) -> tuple[list[Row], int | None]:
        """Rows after `cursor`, and the next cursor if more follow."""
        query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
        result = self._connection.execute(query, (cursor, size + 1))
        columns = [column[0] for column in result.description][1:]
        found = result.fetchall()
        rows = [dict(zip(columns, row[1:], strict=True)) for row in found[:size]]
        return rows, found[size - 1][0] if len(found) > size else None

    def insert(self, table: str, rows: Iterable[Row]) -> list[int]:
        """All of the rows or, on an IntegrityError, none."""
        columns = NEW_COLUMNS[table]
        marks = ", ".join(f":{column}" for column in columns)
        query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        with self._connection as connection:
            return [connection.execute(query, row).lastrowid or 0 for row in rows]

    def delete(self, table: str, ids: Sequence[int]) -> int:
        with self._connection as connection:
            query = f"DELETE FROM {table} WHERE id = ?"
            return connection.executemany(query, [(row_id,) for row_id in ids]).rowcount

    def count(self, table: str) -> int:
        return int(self._connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def customers_on(self, plan_ids: Sequence[int]) -> list[int]:
        rows = self._connection.execute("SELECT id, plan_id FROM customers ORDER BY id")
        return [row_id for row_id, plan_id in rows if plan_id in plan_ids]

    def with_plan_ids(self, customers: Iterable[Row]) -> list[Row]:
        ids = dict(self._connection.execute("SELECT name, id FROM plans ORDER BY id DESC"))
        return [
            {**{key: row[key] for key in row if key != "plan"}, "plan_id": ids[row["plan"]]}
            for row in customers
        ]

    def compare(self, table: str, expected: Sequence[Row]) -> tuple[list[int], list[Row]]:
        """The ids of wrong or repeated rows, and the expected rows that are missing."""
        wanted = Counter(tuple(row.values()) for row in expected)
        wrong = []
        for row in self._connection.execute(_CONTENTS[table]):
            if wanted[row[1:]]:
                wanted[row[1:]] -= 1
            else:
                wrong.append(row[0])
        return wrong, [row for row in expected if wanted[tuple(row.values())]]
