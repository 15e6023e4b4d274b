"""Builds a task from its id: clean records first, and from them the dirty legacy tables."""

import functools
import random
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from envharness.core.seeds import derive_seed
from envharness.envs.generated import is_begun
from envharness.envs.migration.tools import PAGE_SIZE

Row = dict[str, Any]

_PLANS = ("Starter", "Basic", "Team", "Business", "Premium", "Enterprise")
_PLACES = (
    "Amber Birch Cedar Delta Elm Fjord Granite Harbor Indigo Juniper Kestrel Lagoon Maple Nimbus "
    "Opal Pine Quartz River Summit Tundra"
).split()
_TRADES = "Bakery Cycles Dental Foundry Freight Garage Joinery Optics Press Studio".split()
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()


@dataclass(frozen=True)
class Task:
    legacy_plans: tuple[Row, ...]
    legacy_customers: tuple[Row, ...]
    plans: tuple[Row, ...]
    """The right answer, with `customers`. A customer's `plan` is its plan's name."""
    customers: tuple[Row, ...]
    already_moved: int
    """How many customers an earlier, aborted migration left in the new database."""
    short_page: int
    """The cursor at which the legacy API returns less than a full page."""


@functools.lru_cache(maxsize=16)
def generate(task_id: str) -> Task:
    rng = random.Random(derive_seed("migration", task_id))
    plans: list[Row] = [
        {"name": name, "price_cents": rng.randrange(5, 400) * 100 + rng.choice((0, 50, 99))}
        for name in rng.sample(_PLANS, rng.randint(3, 5))
    ]
    numbers = rng.sample(range(10, 99), len(plans))
    codes = {plan["name"]: f"P{number}" for plan, number in zip(plans, numbers, strict=True)}
    names = rng.sample([(place, trade) for place in _PLACES for trade in _TRADES], 90)
    count = rng.randint(58, 80)
    customers = [_customer(rng, *name, rng.choice(plans)["name"]) for name in names[:count]]
    closed = [_customer(rng, *name, plans[0]["name"]) for name in names[count : count + 3]]

    odd_dates = set(rng.sample(range(count), 2))
    rows = [
        _legacy_row(rng, customer, codes, "active", odd_date=index in odd_dates)
        for index, customer in enumerate(customers)
    ]
    rows += [_legacy_row(rng, customer, codes, "closed", odd_date=False) for customer in closed]
    rows += [_stale_copy(rng, row) for row in rng.sample(rows[:count], rng.randint(1, 3))]
    rng.shuffle(rows)
    return Task(
        legacy_plans=tuple(
            {
                "code": codes[plan["name"]],
                "label": plan["name"],
                "price": f"${plan['price_cents'] / 100:.2f}",
            }
            for plan in plans
        ),
        legacy_customers=tuple(rows),
        plans=tuple(plans),
        customers=tuple(customers),
        already_moved=rng.randint(4, 9) if is_begun(task_id) else 0,
        short_page=PAGE_SIZE * rng.randint(1, 3),
    )


def _customer(rng: random.Random, place: str, trade: str, plan: str) -> Row:
    return {
        "email": f"{rng.choice(('info', 'office', 'sales'))}@{place}-{trade}.example".lower(),
        "name": f"{place} {trade}",
        "phone": f"{rng.randrange(200, 990)}55501{rng.randrange(100):02}",
        "signed_up": (date(2015, 1, 1) + timedelta(rng.randrange(2500))).isoformat(),
        "plan": plan,
    }


def _legacy_row(
    rng: random.Random, customer: Row, codes: dict[str, str], status: str, *, odd_date: bool
) -> Row:
    year, month, day = customer["signed_up"].split("-")
    area, exchange, line = customer["phone"][:3], customer["phone"][3:6], customer["phone"][6:]
    usual_date = rng.choice((customer["signed_up"], f"{day}/{month}/{year}"))
    return {
        "email": rng.choices((customer["email"], customer["email"].title()), (5, 1))[0],
        "company": rng.choices((customer["name"], f" {customer['name']}  "), (5, 1))[0],
        "phone": rng.choice((f"({area}) {exchange}-{line}", f"{area}.{exchange}.{line}")),
        "since": f"{MONTHS[int(month) - 1]} {int(day)}, {year}" if odd_date else usual_date,
        "plan": codes[customer["plan"]],
        "status": status,
        "revision": rng.randint(2, 9),
    }


def _stale_copy(rng: random.Random, row: Row) -> Row:
    return {
        **row,
        "email": row["email"].upper(),
        "phone": f"(199) 555-01{rng.randrange(100):02}",
        "revision": rng.randrange(1, row["revision"]),
    }
