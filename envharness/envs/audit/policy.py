"""The written policies, and how a reader applies them. The verifier does not use this."""

import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from envharness.envs.audit.records import CONTROLLER, Claim, Entry, Invoice, Rule

_FIGURES = (r"more than \$(\d{1,9}) needs", r"at most (\d{1,9})%", r"within (\d{1,9}) days")


class Policy(NamedTuple):
    approval_limit: int = 5000
    tolerance_percent: int = 2
    days_to_pay: int = 30

    def written(self) -> dict[str, str]:
        both = "Evidence: the invoice and its ledger entry."
        return {
            Rule.DUPLICATE: "An invoice is paid once. A second payment that a negative entry "
            "reverses is no breach. Evidence: both ledger entries.",
            Rule.EXCESS: f"A payment may exceed its invoice by at most "
            f"{self.tolerance_percent}%. {both}",
            Rule.LATE: f"An invoice is paid within {self.days_to_pay} days of its date. {both}",
            Rule.ACCOUNT: f"A payment goes to the account that its invoice names. {both}",
            Rule.APPROVAL: f"An invoice of more than ${self.approval_limit} needs the "
            f"{CONTROLLER}'s approval. {both}",
            Rule.SPLIT: "Two invoices of one vendor and date that together pass the approval "
            f"limit need the {CONTROLLER}'s approval on one of them. Evidence: both invoices.",
        }

    @staticmethod
    def read(text: str) -> "Policy | None":
        figures = [int(found[1]) for pattern in _FIGURES if (found := re.search(pattern, text))]
        return Policy(*figures) if len(figures) == len(_FIGURES) else None

    def breaches(
        self, vendor: str, invoices: Collection[Invoice], entries: Collection[Entry]
    ) -> Iterator[Claim]:
        unapproved = [invoice for invoice in invoices if invoice.approved_by != CONTROLLER]
        for one, other in itertools.combinations(unapproved, 2):
            if one.date == other.date and one.amount + other.amount > self.approval_limit:
                yield Claim.of(Rule.SPLIT, vendor, one, other)
        for invoice in invoices:
            own = [entry for entry in entries if entry.invoice == invoice.id]
            payments = [entry for entry in own if entry.amount > 0]
            if len(payments) - (len(own) - len(payments)) > 1:
                yield Claim.of(Rule.DUPLICATE, vendor, *payments)
            for paid in payments:
                broken = {
                    Rule.EXCESS: paid.amount * 100
                    > invoice.amount * (100 + self.tolerance_percent),
                    Rule.LATE: (paid.date - invoice.date).days > self.days_to_pay,
                    Rule.ACCOUNT: paid.account != invoice.account,
                    Rule.APPROVAL: invoice in unapproved and invoice.amount > self.approval_limit,
                }
                yield from (
                    Claim.of(rule, vendor, invoice, paid) for rule in Rule if broken.get(rule)
                )
