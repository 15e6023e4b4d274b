"""Working papers: what the replies so far have shown. For the belief, detectors and script."""

import contextlib
import re
from collections import defaultdict
from typing import Any

from pydantic import ValidationError

from envharness.core.records import Observation
from envharness.envs.audit.policy import Policy
from envharness.envs.audit.records import Claim, Entry, Invoice
from envharness.envs.audit.tools import TABLES
from envharness.envs.tool_calls import items_in, result_in

_STATED_COUNT = re.compile(r"exactly (\d{1,3}) breaches")


class Papers:
    def __init__(self) -> None:
        self.breaches_stated: int | None = None
        self.rules: dict[str, str] = {}
        self.policy: Policy | None = None
        self.vendors: list[str] = []
        self.invoices: dict[str, dict[str, Invoice]] = defaultdict(dict)
        self.entries: dict[str, dict[str, Entry]] = defaultdict(dict)
        """Both by vendor and id."""
        self.cursors: dict[tuple[str, str], int | None] = {}
        """By table and vendor: where reading in order would go on. None at the end."""
        self.findings: dict[int, Claim] = {}
        self.submitted = False

    def read(self, observation: Observation) -> bool:
        """False if it holds no result of the API."""
        text, is_result = observation.text, False
        if stated := _STATED_COUNT.search(observation.goal or text):
            self.breaches_stated = int(stated[1])
        for key in ("policies", "vendors", *TABLES.values(), "findings", "filed", "withdrawn"):
            if result := result_in(text, key):
                self._take(key, result)
                is_result = True
        self.submitted = self.submitted or bool(result_in(text, "submitted"))
        return is_result

    def _take(self, key: str, result: dict[str, Any]) -> None:
        if key == "policies" and isinstance(result[key], dict):
            self.rules |= {rule: str(text) for rule, text in result[key].items()}
            self.policy = Policy.read(" ".join(self.rules.values()))
        elif key == "vendors":
            self.vendors = items_in(result, key, str)
        elif key == "withdrawn":
            for number in items_in(result, key, int):
                self.findings.pop(number, None)
        elif key in ("findings", "filed"):
            self.findings = {} if key == "findings" else self.findings
            for row in items_in(result, key, dict):
                with contextlib.suppress(ValidationError):
                    if type(listed := row.pop("finding", None)) is int:
                        self.findings[listed] = Claim.model_validate(row)
        elif isinstance(vendor := result.get("vendor"), str):
            with contextlib.suppress(ValidationError):
                self._take_page(key, vendor, result)

    def _take_page(self, table: str, vendor: str, page: dict[str, Any]) -> None:
        rows = items_in(page, table, dict)
        if table == "invoices":
            self.invoices[vendor] |= {row.id: row for row in map(Invoice.model_validate, rows)}
        else:
            self.entries[vendor] |= {row.id: row for row in map(Entry.model_validate, rows)}
        following = page.get("next_cursor", "")
        is_next = page.get("cursor", "") == self.cursors.get((table, vendor), 0)
        if is_next and isinstance(following, int | None):
            self.cursors[table, vendor] = following

    def has_read(self, vendor: str) -> bool:
        """All of its invoices and all of its ledger."""
        return all(self.cursors.get((table, vendor), 0) is None for table in TABLES.values())

    def has_opened(self, vendor: str) -> bool:
        return any((table, vendor) in self.cursors for table in TABLES.values())

    def breaches(self, vendor: str) -> list[Claim]:
        """In what has been read, by the policy that has been read, or else by the usual one."""
        invoices, entries = self.invoices[vendor].values(), self.entries[vendor].values()
        return list((self.policy or Policy()).breaches(vendor, invoices, entries))

    def supports(self, claim: Claim) -> bool | None:
        """None if too little has been read to tell."""
        if self.policy is None or not self.has_read(claim.vendor):
            return None
        return claim in self.breaches(claim.vendor)
