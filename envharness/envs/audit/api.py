"""The API that the tools call: paging, and a filing that times out."""

import random
from typing import Any

from envharness.core.errors import ToolError
from envharness.core.records import Action
from envharness.core.seeds import derive_seed
from envharness.core.text import shortened
from envharness.envs.audit.database import Books
from envharness.envs.audit.generator import generate
from envharness.envs.audit.records import Claim, Rule
from envharness.envs.audit.tools import MAX_EVIDENCE, PAGE_SIZE, TOOLS
from envharness.envs.tool_calls import checked_arguments

TIMED_OUT = "the filing timed out."


class Api:
    def __init__(self, task_id: str, seed: int) -> None:
        self.task_id = task_id
        self.books = Books.starting(generate(task_id))
        self.submitted = False
        self.answered: list[Action] = []
        rng = random.Random(derive_seed("audit faults", task_id, seed))
        self._filings_until_timeout, self._stores_anyway = rng.randint(1, 4), rng.random() < 0.5
        self._is_reliable = False

    def call(self, action: Action, *, is_first: bool) -> dict[str, Any]:
        """An episode's first call never times out, and so neither does a Setup's."""
        if self.submitted:
            raise ToolError("the audit is already submitted.")
        args = checked_arguments(action, TOOLS)
        self._is_reliable = is_first
        result: dict[str, Any] = getattr(self, f"_{action.name}")(**args)
        self.answered.append(action)
        return result

    def close(self) -> None:
        self.books.close()

    def _read_policies(self) -> dict[str, Any]:
        return {"policies": self.books.policies()}

    def _list_vendors(self) -> dict[str, Any]:
        return {"vendors": self.books.vendors()}

    def _read_invoices(self, vendor: str, cursor: int = 0) -> dict[str, Any]:
        return self._page("invoices", vendor, cursor)

    def _read_ledger(self, vendor: str, cursor: int = 0) -> dict[str, Any]:
        return self._page("entries", vendor, cursor)

    def _page(self, table: str, vendor: str, cursor: int) -> dict[str, Any]:
        if not (rows := self.books.records(table, vendor)):
            raise ToolError(f"these books have no vendor {shortened(vendor, 40)!r}.")
        if not 0 <= cursor < len(rows):
            raise ToolError("there is no page at that cursor.")
        end = cursor + PAGE_SIZE
        following = end if end < len(rows) else None
        return {
            table: rows[cursor:end],
            "vendor": vendor,
            "cursor": cursor,
            "next_cursor": following,
        }

    def _file_finding(self, rule: str, evidence: list[str]) -> dict[str, Any]:
        if not 1 <= len(cited := sorted(set(evidence))) <= MAX_EVIDENCE:
            raise ToolError(f"a finding cites 1 to {MAX_EVIDENCE} records.")
        vendors = set()
        for record in cited:
            if not (vendor := self.books.vendor_of(record)):
                raise ToolError(f"there is no invoice or ledger entry {shortened(record, 40)!r}.")
            vendors.add(vendor)
        if len(vendors) > 1:
            raise ToolError("a finding's records must be one vendor's.")
        claim = Claim(rule=Rule(rule), vendor=vendors.pop(), evidence=tuple(cited))
        if not self._is_reliable:
            self._filings_until_timeout -= 1
            if self._filings_until_timeout == 0:
                if self._stores_anyway:
                    self.books.file(claim)
                raise ToolError(TIMED_OUT)
        return {"filed": [_shown(self.books.file(claim), claim)]}

    def _list_findings(self) -> dict[str, Any]:
        return {"findings": [_shown(*finding) for finding in self.books.findings().items()]}

    def _withdraw_finding(self, finding: int) -> dict[str, Any]:
        if not self.books.withdraw(finding):
            raise ToolError(f"there is no finding {finding}.")
        return {"withdrawn": [finding]}

    def _submit(self) -> dict[str, Any]:
        self.submitted = True
        return {"submitted": True}


def _shown(number: int, claim: Claim) -> dict[str, Any]:
    return {"finding": number, **claim.model_dump(mode="json")}


def filing(claim: Claim) -> Action:
    args = {"rule": claim.rule.value, "evidence": list(claim.evidence)}
    return Action(name="file_finding", args=args)
