"""A program that shops from the pages alone, as a careful person would."""

import random

from envharness.core.records import Observation
from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import RESULTS_ON_A_PAGE, click, read_command, search
from envharness.envs.webshop.memory import Candidate, Memory
from envharness.envs.webshop.pages import Page, Place

_MOST_READ = 4
_MOST_OPENED = 14
_MOST_PAGES = 3


class ScriptedAgent:
    """Opens the affordable results in turn, and buys the first whose pages bear the task out.

    After some products it settles for the best.
    """

    def __init__(self) -> None:
        self._memory = Memory()
        self._last: str | None = None
        self._variety: random.Random | None = None
        self._page_of: dict[Candidate, int] = {}
        """Where its own search has listed each product."""
        self._has_searched = False
        self._settled: Candidate | None = None

    def vary(self, seed: int) -> None:
        self._variety = random.Random(seed)

    def act(self, observation: Observation) -> str:
        if self._last is None:
            self._memory = Memory(observation.goal)
        command = read_command(self._last) if self._last else None
        self._last = self._next(self._memory.update(command, observation.text))
        return self._last

    def _next(self, was_read: bool) -> str:
        """After a reply that it could not read, it knows no more, and so tries the same again.

        That is safe: if the action did work, the shop shows where it led.
        """
        memory = self._memory
        if memory.place is Place.PRODUCT and memory.product:
            return self._on_product(memory.product)
        if memory.place is Place.RESULTS and memory.results and self._has_searched:
            return self._on_results(memory.results)
        return click(actions.PREVIOUS) if memory.place in actions.DETAILS else self._search()

    def _search(self) -> str:
        if self._memory.place is Place.RESULTS:
            return click(actions.BACK)
        self._has_searched = True
        return search(self._memory.instruction.request)

    def _on_results(self, page: Page) -> str:
        before = (page.number - 1) * RESULTS_ON_A_PAGE
        if not page.total or len(page.listings) < min(page.total - before, RESULTS_ON_A_PAGE):
            return self._search()  # The page is empty, or a part of it is missing.
        listed = [self._memory.candidates[listing.asin] for listing in page.listings]
        self._page_of |= dict.fromkeys(listed, page.number)
        if not self._settled and not self._has_seen_enough():
            for product in listed:
                if self._may_fit(product):
                    return self._open(product)
            if page.number < _MOST_PAGES and before + RESULTS_ON_A_PAGE < page.total:
                return click(actions.NEXT)
        self._settled = self._settled or self._best()
        if self._settled is None or self._settled in listed:
            return self._open(self._settled) if self._settled else self._search()
        is_ahead = self._page_of[self._settled] > page.number
        return click(actions.NEXT if is_ahead else actions.PREVIOUS)

    def _on_product(self, product: Candidate) -> str:
        if product is not self._settled:
            if not self._may_fit(product):
                if not (self._has_seen_enough() and product is self._best()):
                    return click(actions.PREVIOUS)
                self._settled = product
            elif not self._is_convincing(product):
                return click(self._unread(product)[0])
        return self._check_out(product)

    def _check_out(self, product: Candidate) -> str:
        wanted = list(self._to_choose(product).values())
        if self._variety:
            self._variety.shuffle(wanted)
        return click(wanted[0] if wanted else actions.BUY)

    def _open(self, product: Candidate) -> str:
        return click(product.listing.asin)

    def _to_choose(self, product: Candidate) -> dict[str, str]:
        """The values still to click, by the name of their option."""
        wanted = self._memory.still_to_choose()
        return {name: value for name, value in wanted.items() if product.group_of(value) == name}

    def _is_affordable(self, product: Candidate) -> bool:
        return not self._memory.instruction.rules_out(product.listing.prices)

    def _has_the_options(self, product: Candidate) -> bool:
        return not self._memory.not_offered(product)

    def _may_fit(self, product: Candidate) -> bool:
        """Until its pages say otherwise."""
        return (
            self._is_affordable(product)
            and self._has_the_options(product)
            and (bool(self._unread(product)) or self._is_convincing(product))
        )

    def _is_convincing(self, product: Candidate) -> bool:
        return self._memory.is_borne_out(product)

    def _has_seen_enough(self) -> bool:
        opened = self._opened()
        read = [product for product in opened if not self._unread(product)]
        is_one_left = any(map(self._may_fit, opened))  # As when it was sent back from a product.
        return not is_one_left and (len(read) >= _MOST_READ or len(opened) >= _MOST_OPENED)

    def _best(self) -> Candidate | None:
        def merit(product: Candidate) -> tuple[bool, int, float]:
            missing = len(self._memory.not_offered(product))
            return self._is_affordable(product), -missing, self._share_confirmed(product)

        return max(self._opened() or self._page_of, key=merit, default=None)

    def _opened(self) -> list[Candidate]:
        return [product for product in self._page_of if product.options is not None]

    def _share_confirmed(self, product: Candidate) -> float:
        return self._memory.instruction.share_confirmed(product.text)

    def _unread(self, product: Candidate) -> list[Place]:
        return [page for page in (Place.FEATURES, Place.DESCRIPTION) if page not in product.details]
