"""The books and the findings, in SQLite. Which records are breaches is not stored there."""

import json
import sqlite3
from typing import Any

from envharness.envs.audit.generator import Task
from envharness.envs.audit.records import Claim

_SCHEMA = """
CREATE TABLE policies (rule TEXT PRIMARY KEY, text TEXT);
CREATE TABLE vendors (id TEXT PRIMARY KEY);
CREATE TABLE invoices (vendor, id TEXT PRIMARY KEY, date, amount INTEGER, account, approved_by);
CREATE TABLE entries (vendor, id TEXT PRIMARY KEY, invoice, date, amount INTEGER, account);
CREATE TABLE findings (number INTEGER PRIMARY KEY AUTOINCREMENT, rule, vendor, evidence);
"""


class Books:
    """Table names are ours; values are always bound."""

    def __init__(self, image: bytes | None = None) -> None:
        self._connection = sqlite3.connect(
            ":memory:", check_same_thread=False, isolation_level=None
        )
        if image:
            self._connection.deserialize(image)

    @staticmethod
    def starting(task: Task) -> "Books":
        books = Books()
        books._connection.executescript(_SCHEMA)
        insert = books._connection.executemany
        insert("INSERT INTO policies VALUES (?, ?)", task.policy.written().items())
        insert("INSERT INTO vendors VALUES (?)", zip(task.invoices))
        for table, by_vendor in (("invoices", task.invoices), ("entries", task.ledger)):
            rows = (
                (vendor, *record.model_dump(mode="json").values())
                for vendor, records in by_vendor.items()
                for record in records
            )
            insert(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", rows)
        for draft in task.drafts:
            books.file(draft)
        return books

    def __reduce__(self) -> tuple[Any, ...]:
        return Books, (self._connection.serialize(),)

    def close(self) -> None:
        self._connection.close()

    def policies(self) -> dict[str, str]:
        return dict(self._connection.execute("SELECT * FROM policies ORDER BY rowid"))

    def vendors(self) -> list[str]:
        return [row[0] for row in self._connection.execute("SELECT id FROM vendors ORDER BY rowid")]

    def records(self, table: str, vendor: str) -> list[dict[str, Any]]:
        query = f"SELECT * FROM {table} WHERE vendor = ? ORDER BY rowid"
        rows = self._connection.execute(query, (vendor,))
        columns = [column[0] for column in rows.description]
        return [dict(zip(columns[1:], row[1:], strict=True)) for row in rows]

    def vendor_of(self, record: str) -> str | None:
        query = "SELECT vendor FROM invoices WHERE id = :id UNION "
        query += "SELECT vendor FROM entries WHERE id = :id"
        found = self._connection.execute(query, {"id": record}).fetchone()
        return found[0] if found else None

    def file(self, claim: Claim) -> int:
        row = claim.rule, claim.vendor, json.dumps(claim.evidence)
        query = "INSERT INTO findings VALUES (NULL, ?, ?, ?)"
        return self._connection.execute(query, row).lastrowid or 0

    def withdraw(self, number: int) -> bool:
        query = "DELETE FROM findings WHERE number = ?"
        return self._connection.execute(query, (number,)).rowcount > 0

    def findings(self) -> dict[int, Claim]:
        rows = self._connection.execute("SELECT * FROM findings ORDER BY number")
        return {
            number: Claim(rule=rule, vendor=vendor, evidence=json.loads(evidence))
            for number, rule, vendor, evidence in rows
        }

    def compare(self, breaches: list[Claim]) -> tuple[list[int], list[Claim]]:
        """The verifier: the wrong or repeated findings, and the breaches that have none."""
        wrong, missing = [], list(breaches)
        for number, claim in self.findings().items():
            if claim in missing:
                missing.remove(claim)
            else:
                wrong.append(number)
        return wrong, missing
