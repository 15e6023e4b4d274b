"""A migration's Belief: how far each table is read, and which records are moved."""

import re
from collections.abc import Sequence

from envharness.core.belief import BeliefParser, Fact
from envharness.core.records import Action, Observation
from envharness.core.text import counted
from envharness.envs.migration.api import CONNECTION_LOST, is_rate_limit
from envharness.envs.tool_calls import items_in, result_in

_KEYS = {"plans": ("label", "name"), "customers": ("email", "email")}
"""The column that names a record, in the legacy table and in the new one."""


class _Table:
    def __init__(self, name: str) -> None:
        self.name = name
        self.wanted: dict[str, None] = {}
        self.stored: dict[int, str] = {}
        self.in_doubt: list[str] = []
        """The records of writes that failed, until the new table has been read again."""
        self.cursor: int | None = 0

    def update(self, action: Action, text: str) -> None:
        legacy_key, key = _KEYS[self.name]
        page, cursor = result_in(text, "rows"), action.args.get("cursor") or 0
        rows = items_in(page, "rows", dict)
        following = (page or {}).get("next_cursor", "")
        is_page = type(cursor) is int and isinstance(following, int | None)
        if action.name == "read_legacy" and is_page:
            active = (row for row in rows if legacy_key in row and row.get("status") != "closed")
            self.wanted |= dict.fromkeys(str(row[legacy_key]).lower() for row in active)
            self.cursor = following if cursor == self.cursor else self.cursor
        elif action.name == "read_new" and is_page:
            numbered = (row for row in rows if type(row.get("id")) is int)
            was_last = max(self.stored, default=0)
            self.stored = {
                number: record
                for number, record in self.stored.items()
                if number <= cursor or (following is not None and number > following)
            } | {row["id"]: str(row.get(key)).lower() for row in numbered}
            self.in_doubt = [] if following is None and cursor <= was_last else self.in_doubt
        elif action.name == "insert" and not is_rate_limit(text):
            sent = [str(row.get(key)).lower() for row in items_in(action.args, "rows", dict)]
            if ids := items_in(result_in(text, "ids"), "ids", int):
                self.stored |= zip(ids, sent, strict=False)
            elif "Nothing was changed" not in text:
                self.in_doubt += sent
        elif action.name == "delete" and result_in(text, "deleted"):
            for number in items_in(action.args, "ids", int):
                self.stored.pop(number, None)

    @property
    def unmoved(self) -> list[str]:
        stored = set(self.stored.values())
        return [record for record in self.wanted if record not in stored]

    @property
    def is_moved(self) -> bool:
        return self.cursor is None and not self.unmoved

    def summary(self) -> list[Fact]:
        moved = len(self.wanted) - len(self.unmoved)
        facts = [Fact(self.name, f"moved: {moved} of the {len(self.wanted)} seen so far")]
        read = "to the end" if self.cursor is None else f"up to cursor {self.cursor}"
        facts.append(Fact(f"legacy {self.name}", f"are read {read}"))
        if self.in_doubt:
            rows = counted(len(self.in_doubt), "row")
            facts.insert(0, Fact(f"a failed write of {self.name}", f"may have stored up to {rows}"))
        return facts

    def records(self) -> list[tuple[int, Fact]]:
        """Each with its rank: what needs attention comes first."""
        ranked = []
        for record in dict.fromkeys([*self.wanted, *self.stored.values()]):
            ids = [str(number) for number, held in self.stored.items() if held == record]
            if len(ids) > 1:
                rank, state = 0, f"is stored {len(ids)} times, as ids {', '.join(ids)}"
            elif record in self.in_doubt:
                rank, state = 1, "may have been stored by a failed write"
            else:
                rank, state = (3, f"is moved, as id {ids[0]}") if ids else (2, "is not moved")
            ranked.append((rank, Fact(f"{self.name[:-1]} {record}", state)))
        return ranked


class MigrationBelief(BeliefParser):
    def __init__(self) -> None:
        self._tables = [_Table(name) for name in _KEYS]
        self._submitted = self._must_wait = False
        self._lessons: dict[Fact, None] = {}

    def update(self, action: Action | None, observation: Observation) -> None:
        if action is None:
            return
        text = observation.text
        self._submitted = self._submitted or bool(result_in(text, "submitted"))
        self._must_wait = is_rate_limit(text)
        for table in self._tables:
            if action.args.get("table") == table.name:
                doubted = set(table.in_doubt).difference(table.stored.values())
                table.update(action, text)
                if action.name == "read_new" and doubted.intersection(table.stored.values()):
                    self._lessons[Fact("a failed insert", "had stored some of its rows")] = None
        if CONNECTION_LOST in text:
            self._lessons[Fact("insert", "can lose its connection")] = None

    def facts(self) -> Sequence[Fact]:
        facts = [Fact("the rate limit", "is reached")] if self._must_wait else []
        facts += [fact for table in self._tables for fact in table.summary()]
        ranked = [pair for table in self._tables for pair in table.records()]
        return facts + [fact for _, fact in sorted(ranked, key=lambda pair: pair[0])]

    def confirms(self, subgoal: str) -> bool | None:
        words = subgoal.lower()
        if "submit" in words:
            return self._submitted
        named = [table for table in self._tables if re.search(rf"\b{table.name}?\b", words)]
        if re.search(r"\b(move|migrate|insert|copy|write|transfer)\b", words):
            for table in self._tables:
                if records := [r for r in table.wanted if re.search(rf"\b{re.escape(r)}\b", words)]:
                    return not set(records).intersection(table.unmoved)
            return all(table.is_moved for table in named or self._tables)
        if re.search(r"\b(read|fetch|load)\b", words) and not re.search(r"new\b", words):
            return all(table.cursor is None for table in named or self._tables)
        return None

    def next_subgoal(self) -> str | None:
        subgoals = [f"read the legacy {name}" for name in _KEYS]
        subgoals += [*(f"move the {name}" for name in _KEYS), "submit"]
        return next((subgoal for subgoal in subgoals if not self.confirms(subgoal)), None)

    def lessons(self) -> Sequence[Fact]:
        return list(self._lessons)
