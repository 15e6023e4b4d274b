"""WebShop's reward: the share of attributes, options and price that are met, times the type's."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from envharness.envs.webshop.colours import COLOURS, colour_in
from envharness.envs.webshop.goals import Goal
from envharness.envs.webshop.products import Product

_LEAST_SIMILARITY = 86
_LATIN_1 = re.compile("[\x80-\xff]")
_NOT_A_WORD = re.compile(r"\W")


class Verdict(NamedTuple):
    """What a purchase missed."""

    reward: float
    type_factor: float
    attributes: tuple[str, ...]
    options: tuple[tuple[str, str], ...]
    is_over_price: bool


def judge(goal: Goal, product: Product, price: float, chosen: Collection[str]) -> Verdict:
    asked = goal.product.asked_attributes
    attributes = tuple(each for each in asked if not has_attribute(product, each))
    options = tuple(each for each in goal.options if not any(meets(v, each) for v in chosen))
    is_over_price = goal.price_limit is not None and price > goal.price_limit
    parts = len(asked) + len(goal.options) + 1
    met = parts - len(attributes) - len(options) - is_over_price
    factor = type_factor(product, goal.product)
    return Verdict(met / parts * factor, factor, attributes, options, is_over_price)


def reasons(verdict: Verdict, chosen: Mapping[str, str]) -> str:
    missed = [f'The product lacks the attribute "{each}".' for each in verdict.attributes]
    for name, value in verdict.options:
        if chosen.get(name) == value:
            missed.append(f'The {name} "{value}" was chosen, but WebShop gives no credit for it.')
        else:
            missed.append(f'The {name} "{value}" was not chosen.')
    if verdict.is_over_price:
        missed.append("The product costs more than the limit.")
    if verdict.type_factor < 1:
        missed.append(
            f"It is of another type, which multiplies the score by {verdict.type_factor}."
        )
    return " ".join(missed) or "The purchase meets the whole instruction."


def type_factor(bought: Product, wanted: Product) -> float:
    shared = len(set(bought.nouns).intersection(wanted.nouns))
    overlap = shared / len(wanted.nouns) if wanted.nouns else 0.2
    if overlap < 0.1:
        return 0.1 if overlap else 0.0
    is_same_category = len(bought.category_path & wanted.category_path) >= 2
    return 1.0 if overlap > 0.2 or is_same_category or bought.query == wanted.query else 0.5


def has_attribute(product: Product, attribute: str) -> bool:
    texts = (product.title, " ".join(product.features), product.description)
    return any(is_similar(own, attribute) for own in product.attributes) or any(
        attribute in text.lower() for text in texts
    )


@functools.lru_cache(maxsize=1 << 16)
def meets(value: str, option: tuple[str, str]) -> bool:
    """Whether choosing `value` earns the credit for a goal's option, given as name and value.

    WebShop reduces the chosen value to a colour that it contains. It means to do so to the goal's
    too, but hands over the pair. So that is reduced only if it is a colour and nothing more, and
    is otherwise compared as Python prints it. An exact choice such as "navyblue" then earns
    nothing. We keep this, because published scores include it.
    """
    wanted = next((colour for colour in COLOURS if colour in option), str(option))
    return is_similar(colour_in(value) or value, wanted)


@functools.lru_cache(maxsize=1 << 16)
def is_similar(one: str, other: str) -> bool:
    from rapidfuzz import fuzz  # A diagnosis loads this env without its extra.

    return round(fuzz.token_set_ratio(_plain(one), _plain(other))) >= _LEAST_SIMILARITY


def _plain(text: str) -> str:
    """As `thefuzz`, which WebShop uses, prepares a text."""
    return _NOT_A_WORD.sub(" ", _LATIN_1.sub("", text)).lower()
