"""The goals, numbered as WebShop numbers them, and the prices that they are judged by."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from envharness.envs.webshop.products import Product

SEED = 233
"""WebShop shuffles its goals with this. It leaves prices to chance, and we use it for those too."""
_LIMITS = [10.0 * tens for tens in range(1, 100)]
_NEAREST_LIMITS = 4


class Goal(NamedTuple):
    product: Product
    """The one that the instruction was written for. Others may win too."""
    options: tuple[tuple[str, str], ...]
    """The name and the value of each."""
    price_limit: float | None

    @property
    def request(self) -> str:
        """The instruction, less its price."""
        options = ", and ".join(f"{name}: {value}" for name, value in self.options)
        return f"{self.product.instruction}{' with ' if options else ''}{options}"

    @property
    def instruction(self) -> str:
        if self.price_limit is None:
            return self.request
        return f"{self.request}, and price lower than {self.price_limit:.2f} dollars"


def draw_prices_and_goals(products: Sequence[Product]) -> tuple[dict[str, float], list[Goal]]:
    """What each product really costs, by its ASIN, and a goal for each choice of its options."""
    rng = random.Random(SEED)
    prices = {
        product.asin: rng.uniform(*product.prices) if product.prices[1:] else product.prices[0]
        for product in products
    }
    goals = list(_goals(products, prices, rng))
    random.Random(SEED).shuffle(goals)
    return prices, goals


def _goals(
    products: Sequence[Product], prices: Mapping[str, float], rng: random.Random
) -> Iterator[Goal]:
    for product in products:
        if product.instruction is None:
            continue
        above = [limit for limit in _LIMITS if limit > prices[product.asin]][:_NEAREST_LIMITS]
        limit = max(rng.sample(above, 2)) if len(above) >= 2 else None
        names = sorted(product.options)
        for values in itertools.product(*(product.options[name] for name in names)):
            yield Goal(product, tuple(zip(names, values, strict=True)), limit)
