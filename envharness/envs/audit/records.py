"""The books' records, as the API shows them."""

import datetime
from enum import StrEnum

from envharness.core.records import Record

CONTROLLER = "controller"


class Rule(StrEnum):
    DUPLICATE = "duplicate_payment"
    EXCESS = "excess_payment"
    LATE = "late_payment"
    ACCOUNT = "wrong_account"
    APPROVAL = "missing_approval"
    SPLIT = "split_purchase"


class Invoice(Record):
    id: str
    date: datetime.date
    amount: int
    account: str
    approved_by: str


class Entry(Record):
    """A payment in the ledger or, with a negative amount, the reversal of one."""

    id: str
    invoice: str
    date: datetime.date
    amount: int
    account: str


class Claim(Record):
    """A finding: that the records in `evidence`, which are sorted, break a rule."""

    rule: Rule
    vendor: str
    evidence: tuple[str, ...]

    @staticmethod
    def of(rule: Rule, vendor: str, *records: Invoice | Entry) -> "Claim":
        return Claim(rule=rule, vendor=vendor, evidence=tuple(sorted(r.id for r in records)))
