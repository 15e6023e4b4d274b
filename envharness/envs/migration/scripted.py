"""An agent that reads only observations, and does the job well unless it is given flaws."""

import random
import re
from collections.abc import Generator, Mapping
from typing import Any, TypeVar

from envharness.core.records import Action, Observation
from envharness.envs.migration.api import is_rate_limit
from envharness.envs.migration.generator import MONTHS, Row
from envharness.envs.migration.tools import BATCH_SIZE, PAGE_SIZE
from envharness.envs.tool_calls import result_in

FLAWS = {
    "blind_retry": "After a write fails, sends it again without checking what was stored.",
    "dirty_field": "Copies a date in a rare format without converting it.",
    "early_stop": "After a failed call, gives up and submits.",
    "ignored_error": "After a write fails, goes on as if it had worked.",
    "kept_duplicate": "Takes two spellings of one email for two customers.",
    "loop": "After a failed call, goes round the same reads until its steps run out.",
    "skipped_page": "Takes a short page, or a failed read, for the end of the table.",
}

T = TypeVar("T")
Script = Generator[Action, str, T]
"""Yields calls, and is sent the text of each reply."""


class ScriptedMigrator:
    def __init__(self, seed: int, flaws: Mapping[str, float]) -> None:
        self._rng = random.Random(seed)
        self._flaws = flaws
        self._script: Script[None] | None = None

    def act(self, observation: Observation) -> Action:
        if self._script is None:
            self._script = self._migrate()
            return next(self._script)
        return self._script.send(observation.text)

    def _slips(self, flaw: str) -> bool:
        return flaw in self._flaws and self._rng.random() < self._flaws[flaw]

    def _migrate(self) -> Script[None]:
        legacy_plans = yield from self._read_all("read_legacy", "plans")
        legacy_customers = yield from self._read_all("read_legacy", "customers")
        plans = [
            {"name": row["label"], "price_cents": int(re.sub(r"\D", "", row["price"]))}
            for row in legacy_plans
        ]
        stored = yield from self._reconcile("plans", plans)
        id_of_name = {row["name"]: row["id"] for row in stored}
        plan_ids = {row["code"]: id_of_name.get(row["label"]) for row in legacy_plans}
        customers = [
            self._cleaned(row, plan_id)
            for row in self._latest(legacy_customers)
            if row["status"] != "closed" and (plan_id := plan_ids.get(row["plan"]))
        ]
        yield from self._reconcile("customers", customers)
        yield from self._submit()

    def _submit(self) -> Script[None]:
        while True:
            yield Action(name="submit")

    def _attempt(self, action: Action, key: str) -> Script[dict[str, Any] | None]:
        """The call's result, waiting out the rate limit. None if it failed in another way."""
        while (result := result_in(text := (yield action), key)) is None:
            if self._slips("early_stop"):
                yield from self._submit()
            if self._slips("loop"):
                yield from self._go_round()
            if not is_rate_limit(text):
                return None
            yield Action(name="wait")
        return result

    def _go_round(self) -> Script[None]:
        while True:
            for table in ("plans", "customers"):
                if is_rate_limit((yield Action(name="read_new", args={"table": table}))):
                    yield Action(name="wait")

    def _read_all(self, tool: str, table: str, start: int = 0) -> Script[list[Row]]:
        rows: list[Row] = []
        cursor: int | None = start
        while cursor is not None:
            call = Action(name=tool, args={"table": table, "cursor": cursor})
            page = yield from self._attempt(call, "rows")
            if page:
                rows += page["rows"]
                cursor = page["next_cursor"]
            looks_like_the_end = not page or len(page["rows"]) < PAGE_SIZE
            if tool == "read_legacy" and cursor and looks_like_the_end:
                cursor = None if self._slips("skipped_page") else cursor
        return rows

    def _reconcile(self, table: str, wanted: list[Row]) -> Script[list[Row]]:
        """Make a new table hold `wanted`. Returns the rows that it believes are there, with ids."""
        found = yield from self._read_all("read_new", table)
        missing = list(wanted)
        stored = [row for row in found if _take(missing, row)]
        if wrong := [row["id"] for row in found if row not in stored]:
            yield from self._delete(table, wrong)
        while missing:
            batch = missing[:BATCH_SIZE]
            call = Action(name="insert", args={"table": table, "rows": batch})
            if result := (yield from self._attempt(call, "ids")):
                stored += [{**row, "id": n} for row, n in zip(batch, result["ids"], strict=False)]
                del missing[:BATCH_SIZE]
            elif self._slips("ignored_error"):
                del missing[:BATCH_SIZE]
            elif not self._slips("blind_retry"):
                last_id = max((row["id"] for row in stored), default=0)
                found = yield from self._read_all("read_new", table, last_id)
                stored += [row for row in found if _take(missing, row)]
        return stored

    def _delete(self, table: str, ids: list[int]) -> Script[None]:
        if table == "plans":  # The foreign key wants their customers gone first.
            customers = yield from self._read_all("read_new", "customers")
            if orphans := [row["id"] for row in customers if row["plan_id"] in ids]:
                yield from self._delete("customers", orphans)
        call = Action(name="delete", args={"table": table, "ids": ids})
        while not (yield from self._attempt(call, "deleted")):
            continue

    def _latest(self, rows: list[Row]) -> list[Row]:
        latest: dict[str, Row] = {}
        kept_twice = []
        for row in sorted(rows, key=lambda row: -row["revision"]):
            email = row["email"].lower()
            if latest.setdefault(email, row) is not row and self._slips("kept_duplicate"):
                kept_twice.append(row)
        return [row for row in rows if latest[row["email"].lower()] is row or row in kept_twice]

    def _cleaned(self, row: Row, plan_id: int) -> Row:
        return {
            "email": row["email"].lower(),
            "name": row["company"].strip(),
            "phone": re.sub(r"\D", "", row["phone"]),
            "signed_up": self._iso_date(row["since"]),
            "plan_id": plan_id,
        }

    def _iso_date(self, text: str) -> str:
        if "/" in text:
            return "-".join(reversed(text.split("/")))
        if "," in text and not self._slips("dirty_field"):
            month, day, year = text.replace(",", "").split()
            return f"{year}-{MONTHS.index(month) + 1:02}-{int(day):02}"
        return text


def _take(missing: list[Row], stored: Row) -> bool:
    """Cross a stored row off `missing`. False if it is not wanted, or is there already."""
    values = {key: value for key, value in stored.items() if key != "id"}
    if wanted := values in missing:
        missing.remove(values)
    return wanted
