"""Finds a short winning plan. It reads what no page shows, such as the true prices."""

import functools
import itertools
from collections.abc import Iterator, Mapping

from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import RESULTS_ON_A_PAGE, click, read_command, search
from envharness.envs.webshop.catalog import Catalog
from envharness.envs.webshop.goals import Goal
from envharness.envs.webshop.pages import Place
from envharness.envs.webshop.products import Product
from envharness.envs.webshop.reward import has_attribute, judge, meets, type_factor
from envharness.envs.webshop.site import Visit


def solve(catalog: Catalog, goal: Goal, visit: Visit) -> list[str] | None:
    """From a page that is not the receipt. None if no purchase at all earns a reward of 1."""
    return min(_plans(catalog, goal, visit), key=len, default=None)


@functools.lru_cache(maxsize=2)
def unwinnable(catalog: Catalog) -> frozenset[int]:
    """The numbers of the goals that no purchase wins."""
    return frozenset(
        number
        for number, goal in enumerate(catalog.goals)
        if not _wins_as_asked(catalog, goal) and not winners(catalog, goal)
    )


def _wins_as_asked(catalog: Catalog, goal: Goal) -> bool:
    product = goal.product
    chosen = {product.group_of(value): value for _, value in goal.options}
    return judge(goal, product, catalog.prices[product.asin], chosen.values()).reward == 1


@functools.lru_cache(maxsize=1024)
def winners(catalog: Catalog, goal: Goal) -> dict[Product, list[str]]:
    """Each product that can win, with the options to click. The goal's own comes first."""
    fitting = _fitting(catalog, goal.product, goal.price_limit)
    choices = ((product, _choices(goal, product, {})) for product in fitting)
    return {product: values for product, values in choices if values is not None}


@functools.lru_cache(maxsize=1024)
def _fitting(catalog: Catalog, wanted: Product, limit: float | None) -> list[Product]:
    """The products that are right in all but their options."""
    return [
        product
        for product in dict.fromkeys([wanted, *catalog.products])
        if (limit is None or catalog.prices[product.asin] <= limit)
        and type_factor(product, wanted) == 1
        and all(has_attribute(product, each) for each in wanted.asked_attributes)
    ]


def _choices(goal: Goal, product: Product, chosen: Mapping[str, str]) -> list[str] | None:
    """The fewest further clicks that meet every option of the goal."""
    asked = [value for _, value in goal.options]
    useful = []
    for name, values in product.options.items():
        # Values that meet the same options are alike, so one will do: the asked one, if it can.
        alike: dict[tuple[bool, ...], str] = {}
        for value in sorted(values, key=lambda value: value not in asked):
            met = tuple(meets(value, option) for option in goal.options)
            if any(met) and product.group_of(value) == name:
                alike.setdefault(met, value)
        useful.append([*((name, value) for value in alike.values()), None])
    enough = []
    for combination in itertools.product(*useful):
        clicks = dict(filter(None, combination))
        final = {**chosen, **clicks}.values()
        if all(any(meets(value, option) for value in final) for option in goal.options):
            enough.append(list(clicks.values()))
    return min(enough, key=len, default=None)


def _plans(catalog: Catalog, goal: Goal, visit: Visit) -> Iterator[list[str]]:
    winning, buy = winners(catalog, goal), click(actions.BUY)
    to_product = [click(actions.PREVIOUS)] * (visit.place in actions.DETAILS)
    if visit.product and visit.product in winning:
        further = _choices(goal, visit.product, dict(visit.chosen)) or []
        yield [*to_product, *map(click, further), buy]
    to_results = [*to_product, click(actions.PREVIOUS)] if visit.product else []
    # A search works on any page, but the plan keeps to what the pages offer.
    to_search = [click(actions.BACK)] * (visit.place is not Place.SEARCH)
    for product, values in winning.items():
        finish = [click(product.asin), *map(click, values), buy]
        if product in visit.results:
            yield [*to_results, *_turns(visit.results, visit.page, product), *finish]
        for action in (search(goal.request), search(product.title or product.description)):
            if product in (results := catalog.search(read_command(action).argument)):
                yield [*to_search, action, *_turns(results, 1, product), *finish]


def _turns(results: tuple[Product, ...], page: int, product: Product) -> list[str]:
    ahead = results.index(product) // RESULTS_ON_A_PAGE + 1 - page
    return [click(actions.NEXT if ahead > 0 else actions.PREVIOUS)] * abs(ahead)
