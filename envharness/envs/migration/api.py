"""The API that the tools call: paging, a rate limit, and writes that fail halfway."""

import random
import sqlite3
from typing import Any

from envharness.core.errors import ToolError
from envharness.core.records import Action
from envharness.core.seeds import derive_seed
from envharness.envs.migration.database import NEW_COLUMNS, Database
from envharness.envs.migration.generator import Row, generate
from envharness.envs.migration.tools import (
    BATCH_SIZE,
    CALLS_PER_WINDOW,
    PAGE_SIZE,
    TARGET_PAGE_SIZE,
    TOOLS,
)
from envharness.envs.tool_calls import checked_arguments, is_storable

RATE_LIMITED = "rate limit reached. Call wait, then try again."
CONNECTION_LOST = "connection lost during the write."


def is_rate_limit(text: str) -> bool:
    return RATE_LIMITED in text


class Api:
    def __init__(self, task_id: str, seed: int) -> None:
        self.task_id = task_id
        self.database = Database.starting(generate(task_id))
        self.calls_left = CALLS_PER_WINDOW
        self.submitted = False
        self.unread: dict[str, int | None] = {"plans": 0, "customers": 0}
        """Where reading each legacy table in order would go on."""
        self._batches, self._is_reliable = 0, False
        rng = random.Random(derive_seed("migration faults", task_id, seed))
        self._failing_batches = {
            number: rng.randint(1, BATCH_SIZE - 1)
            for number in rng.sample(range(1, 7), rng.randint(1, 2))
        }
        """Which batches of customers lose their connection, and after how many rows."""

    def call(self, action: Action, *, is_first: bool) -> dict[str, Any]:
        """An episode's first call never loses its connection, and so neither does a Setup's."""
        self._is_reliable = is_first
        if self.submitted:
            raise ToolError("the migration is already submitted.")
        args = checked_arguments(action, TOOLS)
        if action.name not in ("wait", "submit"):
            if not self.calls_left:
                raise ToolError(RATE_LIMITED)
            self.calls_left -= 1
        try:
            return getattr(self, f"_{action.name}")(**args)  # type: ignore[no-any-return]
        except sqlite3.IntegrityError as error:
            raise ToolError(f"{error}. Nothing was changed.") from None

    def close(self) -> None:
        self.database.close()

    def _read_legacy(self, table: str, cursor: int = 0) -> dict[str, Any]:
        is_short = cursor == generate(self.task_id).short_page
        size = PAGE_SIZE - 3 if is_short else PAGE_SIZE
        rows, following = self.database.page(f"legacy_{table}", cursor, size)
        if self.unread[table] == cursor:
            self.unread[table] = following
        return {"rows": rows, "next_cursor": following}

    def _read_new(self, table: str, cursor: int = 0) -> dict[str, Any]:
        rows, following = self.database.page(table, cursor, TARGET_PAGE_SIZE)
        return {"rows": rows, "next_cursor": following}

    def _insert(self, table: str, rows: list[Row]) -> dict[str, Any]:
        if not 1 <= len(rows) <= BATCH_SIZE:
            raise ToolError(f"insert takes 1 to {BATCH_SIZE} rows, not {len(rows)}.")
        for row in rows:
            if row.keys() != set(NEW_COLUMNS[table]) or not all(map(is_storable, row.values())):
                columns = ", ".join(NEW_COLUMNS[table])
                raise ToolError(f"each row needs a string or an integer for exactly: {columns}.")
        if table == "customers" and not self._is_reliable:
            self._batches += 1
            if stored := self._failing_batches.get(self._batches):
                self.database.insert(table, rows[:stored])
                raise ToolError(CONNECTION_LOST)
        return {"ids": self.database.insert(table, rows)}

    def _delete(self, table: str, ids: list[int]) -> dict[str, Any]:
        return {"deleted": max(0, self.database.delete(table, ids))}

    def _wait(self) -> dict[str, Any]:
        self.calls_left = CALLS_PER_WINDOW
        return {"calls_left": self.calls_left}

    def _submit(self) -> dict[str, Any]:
        self.submitted = True
        return {"submitted": True}
