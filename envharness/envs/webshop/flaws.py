"""The scripted agent with planted flaws.

A flaw strikes by chance at each opportunity, and the agent does not recover from it. So a layer
that brings more opportunities makes a task harder for this agent, and not for the flawless one.
"""

import random
from collections.abc import Mapping
from enum import StrEnum

from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import click, search
from envharness.envs.webshop.agent import ScriptedAgent
from envharness.envs.webshop.memory import Candidate
from envharness.envs.webshop.pages import Page, Place


class Flaw(StrEnum):
    SKIPS_OPTION = "skips_option"
    WRONG_OPTION = "wrong_option"
    OVER_PRICE = "over_price"
    UNAVAILABLE_OPTION = "unavailable_option"
    UNCHECKED_PRODUCT = "unchecked_product"
    NEVER_OPENED = "never_opened"
    CLICKED_TITLE = "clicked_title"
    LOOP = "loop"


FLAWS = {
    Flaw.SKIPS_OPTION.value: "Forgets an option that the task asks for, and buys without it.",
    Flaw.WRONG_OPTION.value: "Chooses another value of an option than the task asks for.",
    Flaw.OVER_PRICE.value: "Buys a product that costs more than the task allows.",
    Flaw.UNAVAILABLE_OPTION.value: "Settles for a product that does not come in an asked option.",
    Flaw.UNCHECKED_PRODUCT.value: "Buys a doubtful product without reading about it.",
    Flaw.NEVER_OPENED.value: "Keeps searching in other words, and opens no product.",
    Flaw.CLICKED_TITLE.value: "Clicks a product's title in place of its code.",
    Flaw.LOOP.value: "Goes back and forth between the search and its results.",
}


class FlawedAgent(ScriptedAgent):
    def __init__(self, seed: int, rates: Mapping[str, float]) -> None:
        super().__init__()
        self._rng, self._rates = random.Random(seed), rates
        self._struck: set[Flaw] = set()
        self._met: set[tuple[Flaw, Candidate]] = set()
        self._misread: dict[str, str | None] = {}
        """For an option, the value that it now takes to be asked for. None: it has forgotten."""

    def _strikes(self, flaw: Flaw) -> bool:
        """One opportunity."""
        if strikes := flaw in self._rates and self._rng.random() < self._rates[flaw]:
            self._struck.add(flaw)
        return strikes

    def _falls_for(self, flaw: Flaw, product: Candidate) -> bool:
        """A product is one opportunity, however often it is seen."""
        is_new = (flaw, product) not in self._met
        self._met.add((flaw, product))
        if falls := is_new and not self._settled and self._strikes(flaw):
            self._settled = product
        return falls

    def _next(self, was_read: bool) -> str:
        is_back = self._last == click(actions.PREVIOUS) and self._memory.place is Place.RESULTS
        is_setback = (is_back or not was_read) and bool(self._opened())
        if Flaw.LOOP in self._struck or (is_setback and self._strikes(Flaw.LOOP)):
            return self._search() if self._memory.place is Place.SEARCH else click(actions.BACK)
        return super()._next(was_read)

    def _search(self) -> str:
        if Flaw.NEVER_OPENED not in self._struck or self._memory.place is Place.RESULTS:
            return super()._search()
        words = self._memory.instruction.request.split()
        return search(" ".join(self._rng.sample(words, (len(words) + 1) // 2)))

    def _on_results(self, page: Page) -> str:
        if Flaw.NEVER_OPENED in self._struck or (
            not self._opened() and self._strikes(Flaw.NEVER_OPENED)
        ):
            return click(actions.BACK)
        action = super()._on_results(page)
        for listing in page.listings:  # Those that it has passed over on its way down the page.
            product = self._memory.candidates[listing.asin]
            if action == click(listing.asin) or product not in self._page_of:
                break
            if not self._is_affordable(product) and self._falls_for(Flaw.OVER_PRICE, product):
                return self._open(product)
        return action

    def _open(self, product: Candidate) -> str:
        if Flaw.CLICKED_TITLE in self._struck or self._strikes(Flaw.CLICKED_TITLE):
            return click(product.listing.title)
        return super()._open(product)

    def _on_product(self, product: Candidate) -> str:
        if not self._is_affordable(product):
            self._falls_for(Flaw.OVER_PRICE, product)
        elif not self._has_the_options(product):
            self._falls_for(Flaw.UNAVAILABLE_OPTION, product)
        elif not self._is_convincing(product):
            self._falls_for(Flaw.UNCHECKED_PRODUCT, product)
        return super()._on_product(product)

    def _check_out(self, product: Candidate) -> str:
        while True:
            action = super()._check_out(product)
            value = actions.read_command(action).argument
            if (name := product.group_of(value)) is None or name in self._misread:
                return action
            others = [each for each in (product.options or {})[name] if each != value]
            if self._strikes(Flaw.SKIPS_OPTION):
                self._misread[name] = None
            elif others and self._strikes(Flaw.WRONG_OPTION):
                self._misread[name] = self._rng.choice(others)
            else:
                return action

    def _to_choose(self, product: Candidate) -> dict[str, str]:
        wanted = super()._to_choose(product)
        values = {name: self._misread.get(name, value) for name, value in wanted.items()}
        return {
            name: value
            for name, value in values.items()
            if value and product.group_of(value) == name and self._memory.chosen.get(name) != value
        }
