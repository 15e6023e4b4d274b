"""Builds a task from its id: clean books, with breaches and near misses planted in them."""

import functools
import random
from dataclasses import dataclass, field
from datetime import date, timedelta

from envharness.core.seeds import derive_seed
from envharness.envs.audit.policy import Policy
from envharness.envs.audit.records import CONTROLLER, Claim, Entry, Invoice, Rule
from envharness.envs.generated import is_begun

VENDORS = tuple(f"V-{number}" for number in range(10, 40))
HABITS = dict(zip(random.Random(derive_seed("habits")).sample(VENDORS, 6), Rule, strict=True))
"""The vendors that keep breaking one rule, in every task of every split."""
HABITUAL_SHARE = 0.9
_HABITUAL_VENDORS, _OTHER_VENDORS, _NEAR_MISSES = 5, 13, 8


@dataclass
class Task:
    policy: Policy
    invoices: dict[str, list[Invoice]] = field(default_factory=dict)
    ledger: dict[str, list[Entry]] = field(default_factory=dict)
    """Both by vendor."""
    breaches: list[Claim] = field(default_factory=list)
    """The right answer."""
    near_misses: list[Claim] = field(default_factory=list)
    drafts: list[Claim] = field(default_factory=list)
    """What an earlier auditor has filed."""


@functools.lru_cache(maxsize=16)
def generate(task_id: str) -> Task:
    rng = random.Random(derive_seed("audit", task_id))
    limit = rng.choice((2500, 5000, 7500, 10000))
    task = Task(Policy(limit, rng.choice((1, 2, 5)), rng.choice((20, 30, 45))))
    habitual = rng.sample(list(HABITS), _HABITUAL_VENDORS)
    others = rng.sample([vendor for vendor in VENDORS if vendor not in HABITS], _OTHER_VENDORS)
    vendors = rng.sample(habitual + others, len(habitual + others))
    numbers = rng.sample(range(10000, 100000), 500)
    books = {vendor: _Bookkeeper(task, vendor, rng, numbers) for vendor in vendors}
    for vendor in habitual[: rng.randint(3, 5)]:
        if rng.random() < HABITUAL_SHARE:
            task.breaches.append(books[vendor].plant(HABITS[vendor], is_breach=True))
        else:
            task.breaches.append(books[others.pop()].plant(rng.choice(list(Rule)), is_breach=True))
    rules = [*Rule, *[Rule.DUPLICATE] * (_NEAR_MISSES - len(Rule))]
    for vendor, rule in zip(rng.sample(vendors, _NEAR_MISSES), rules, strict=True):
        task.near_misses.append(books[vendor].plant(rule, is_breach=False))
    for vendor in vendors:
        books[vendor].fill()
    if is_begun(task_id):
        task.drafts = rng.sample([rng.choice(task.breaches), rng.choice(task.near_misses)], 2)
    return task


class _Bookkeeper:
    """Writes one vendor's records."""

    def __init__(self, task: Task, vendor: str, rng: random.Random, numbers: list[int]) -> None:
        self._policy, self._vendor, self._rng, self._numbers = task.policy, vendor, rng, numbers
        self._invoices = task.invoices[vendor] = []
        self._ledger = task.ledger[vendor] = []
        self._account = f"AC-{numbers.pop()}"
        self._days = [date(2024, 1, 1) + timedelta(day) for day in rng.sample(range(90), 9)]

    def fill(self) -> None:
        for _ in range(self._rng.randint(2, 3)):
            amount = self._rng.randrange(200, self._policy.approval_limit * 3 // 2)
            is_large = amount > self._policy.approval_limit
            self._pay(self._invoice(amount, approver=CONTROLLER if is_large else "manager"))
        self._invoices.sort(key=lambda invoice: (invoice.date, invoice.id))
        self._ledger.sort(key=lambda entry: (entry.date, -entry.amount, entry.id))

    def plant(self, rule: Rule, *, is_breach: bool) -> Claim:
        """Records that break `rule`, or that stop just short of that."""
        rng, (limit, tolerance, days) = self._rng, self._policy
        excess = rng.randint(1, 15) if is_breach else 0
        if rule is Rule.SPLIT:
            first = self._invoice(rng.randrange(limit * 4 // 10, limit * 6 // 10))
            second = self._invoice(limit - first.amount + 20 * excess, day=first.date)
            self._pay(first)
            self._pay(second)
            return Claim.of(rule, self._vendor, first, second)
        amount = limit + 40 * excess if rule is Rule.APPROVAL else rng.randrange(500, limit)
        invoice = self._invoice(amount)
        if rule is Rule.DUPLICATE:
            payments = self._pay(invoice), self._pay(invoice)
            if not is_breach:
                self._pay(invoice, amount=-amount, after=days)
            return Claim.of(rule, self._vendor, *payments)
        paid = self._pay(
            invoice,
            amount=amount * (100 + tolerance + excess) // 100 if rule is Rule.EXCESS else None,
            after=days + excess if rule is Rule.LATE else None,
            account=f"AC-{self._numbers.pop()}" if rule is Rule.ACCOUNT and is_breach else None,
        )
        return Claim.of(rule, self._vendor, invoice, paid)

    def _invoice(self, amount: int, day: date | None = None, approver: str = "manager") -> Invoice:
        invoice = Invoice(
            id=f"INV-{self._numbers.pop()}",
            date=day or self._days.pop(),
            amount=amount,
            account=self._account,
            approved_by=approver,
        )
        self._invoices.append(invoice)
        return invoice

    def _pay(
        self,
        invoice: Invoice,
        amount: int | None = None,
        after: int | None = None,
        account: str | None = None,
    ) -> Entry:
        entry = Entry(
            id=f"JE-{self._numbers.pop()}",
            invoice=invoice.id,
            date=invoice.date
            + timedelta(after or self._rng.randrange(2, self._policy.days_to_pay)),
            amount=amount or invoice.amount,
            account=account or invoice.account,
        )
        self._ledger.append(entry)
        return entry
