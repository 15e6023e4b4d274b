"""The shop as a visitor moves through it: where each action leads, and what each page says."""

import json
from typing import NamedTuple

from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import RESULTS_ON_A_PAGE, Command
from envharness.envs.webshop.catalog import Catalog
from envharness.envs.webshop.pages import SEPARATOR, Place
from envharness.envs.webshop.products import Product

_ESCAPED_IN_HTML = {ord(character): f"\\u{ord(character):04x}" for character in "<>&'"}
# The receipt was made for crowd workers. In the text env, most of its fields stay empty.
_RECEIPT = SEPARATOR.join(
    """Thank you for shopping with us!|Your code:|None|(Paste it in your MTurk interface.)|Purchased
|asin|{asin}|options|{options}|attrs|None|category|None|query|None|product category|None|Target
|asin|options|attrs|price upper|instuction text|category|product category|query|Goal|None|Reward
|Your score (min 0.0, max 1.0)|{reward}|Reward Details|None""".replace("\n", "").split("|")
)


class Visit(NamedTuple):
    """All that an episode's actions can change. A step gives a new one."""

    place: Place = Place.SEARCH
    query: str = ""
    results: tuple[Product, ...] = ()
    page: int = 0
    product: Product | None = None
    chosen: tuple[tuple[str, str], ...] = ()
    """The name and the value of each option."""

    @property
    def listed(self) -> tuple[Product, ...]:
        """The products on this page of the results."""
        return self.results[(self.page - 1) * RESULTS_ON_A_PAGE : self.page * RESULTS_ON_A_PAGE]


def after(visit: Visit, command: Command, catalog: Catalog) -> Visit | None:
    """None if the command does nothing here."""
    verb, target = command
    if visit.place is Place.RECEIPT:
        return None
    if verb == actions.SEARCH and target:  # It works on every page, though one alone has the box.
        return Visit(Place.RESULTS, target, catalog.search(target), 1)
    if verb != actions.CLICK or visit.place is Place.SEARCH:
        return None
    if target == actions.BACK:
        return Visit()
    if visit.place is Place.RESULTS:
        return _click_on_results(visit, target)
    if visit.place is Place.PRODUCT:
        return _click_on_product(visit, target)
    return visit._replace(place=Place.PRODUCT) if target == actions.PREVIOUS else None


def _click_on_results(visit: Visit, target: str) -> Visit | None:
    if target == actions.NEXT:  # Past the last result, the pages are empty.
        return visit._replace(page=visit.page + 1)
    if target == actions.PREVIOUS:
        return visit._replace(page=visit.page - 1) if visit.page > 1 else None
    product = next((each for each in visit.listed if each.asin.lower() == target), None)
    return visit._replace(place=Place.PRODUCT, product=product) if product else None


def _click_on_product(visit: Visit, target: str) -> Visit | None:
    assert visit.product
    if target == actions.BUY:
        return visit._replace(place=Place.RECEIPT)
    if target == actions.PREVIOUS:
        return visit._replace(place=Place.RESULTS, product=None, chosen=())
    if target in actions.DETAILS:
        return visit._replace(place=Place(target))
    if (name := visit.product.group_of(target)) is None:
        return None
    return visit._replace(chosen=tuple({**dict(visit.chosen), name: target}.items()))


def clickable(visit: Visit) -> list[str]:
    """In the order in which WebShop lists them."""
    if visit.place in (Place.SEARCH, Place.RECEIPT):
        return []
    if visit.place is Place.RESULTS:
        turns = [actions.PREVIOUS, actions.NEXT] if visit.page > 1 else [actions.NEXT]
        return [actions.BACK, *turns, *(product.asin for product in visit.listed)]
    buttons = [actions.BACK, actions.PREVIOUS]
    if visit.place is Place.PRODUCT and visit.product:
        values = (value for values in visit.product.options.values() for value in values)
        buttons += [*actions.DETAILS, actions.BUY, *dict.fromkeys(values)]
    return buttons


def page_text(visit: Visit, instruction: str) -> str:
    """What WebShop's `text` mode shows. It does not show which options are chosen."""
    if visit.place is Place.SEARCH:
        return SEPARATOR.join(["WebShop", "Instruction:", instruction, "Search"])
    body = _results(visit) if visit.place is Place.RESULTS else ["< Prev", *_about_product(visit)]
    parts = (part.strip() for part in body if part)
    return SEPARATOR.join(["Instruction:", instruction, "Back to Search", *parts])


def _results(visit: Visit) -> list[str]:
    parts = [f"Page {visit.page} (Total results: {len(visit.results)})"]
    parts += ["< Prev", "Next >"] if visit.page > 1 else ["Next >"]
    for product in visit.listed:
        parts += (product.asin, product.title, product.price_tag)
    return parts


def _about_product(visit: Visit) -> list[str]:
    product = visit.product
    assert product
    if visit.place is Place.DESCRIPTION:
        return [product.description]
    if visit.place is Place.FEATURES:
        return [f" {feature}" for feature in product.features]  # An empty one keeps its place.
    if visit.place is Place.REVIEWS:
        return []  # WebShop's download has no reviews, and no ratings.
    options = (part for name, values in product.options.items() for part in (name, *values))
    buttons = ("Description", "Features", "Reviews", "Buy Now")
    return [*options, product.title, f"Price: {product.price_tag}", "Rating: N.A.", *buttons]


def receipt_text(visit: Visit, reward: float) -> str:
    assert visit.product
    options = json.dumps(dict(visit.chosen), sort_keys=True).translate(_ESCAPED_IN_HTML)
    return _RECEIPT.format(asin=visit.product.asin, options=options, reward=reward)
