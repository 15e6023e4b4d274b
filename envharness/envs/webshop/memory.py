"""What can be known of a visit from its pages alone. The agent, Belief and detectors share it."""

from dataclasses import dataclass, field

from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import Command
from envharness.envs.webshop.colours import COLOURS
from envharness.envs.webshop.instruction import Instruction, read_instruction
from envharness.envs.webshop.pages import Listing, Page, Place, read_page

_CLICKED = "You have clicked"
"""ReAct's wrapper answers a click on an option with this, and no page."""
_SHARED_BY_MANY = ("size", "fit type")
_DOUBT_FOR_AN_OPTION = 0.2
"""For each named option that a product offers, this share of the traits may go unconfirmed."""


@dataclass(eq=False)
class Candidate:
    """A product that has been listed or opened."""

    listing: Listing
    options: dict[str, tuple[str, ...]] | None = None
    """None until it has been opened."""
    details: dict[Place, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.listing.asin or self.listing.title[:40]

    @property
    def text(self) -> str:
        """All that has been read of it."""
        values = (value for values in (self.options or {}).values() for value in values)
        return " ".join([self.listing.title, *self.details.values(), *values])

    def group_of(self, value: str) -> str | None:
        """The option that a click on `value` sets. Of two that offer it, the later one wins."""
        options = self.options or {}
        return next((name for name in reversed(options) if value in options[name]), None)


class Memory:
    def __init__(self, instruction: str = "") -> None:
        self.instruction: Instruction = read_instruction(instruction)
        self.place: Place | None = None
        self.results: Page | None = None
        """The page of results that was seen last, until a new search begins."""
        self.searches: list[str] = []
        self.candidates: dict[str, Candidate] = {}
        self.product: Candidate | None = None
        """The one that is open, or was bought."""
        self.chosen: dict[str, str] = {}

    def update(self, command: Command | None, text: str) -> bool:
        """Takes in a step, and says whether its reply could be read. `command` is None at first."""
        verb, target = command or Command("", "")
        clicked = target if verb == actions.CLICK else ""
        page = read_page(text)
        if page is None:
            return text.startswith(_CLICKED) and self._choose(clicked)
        if page.instruction and not self.instruction.request:
            self.instruction = read_instruction(page.instruction)
        if page.place is Place.DESCRIPTION:
            return self._read_details(page, clicked)
        if page.place is Place.PRODUCT:
            self._open(page, clicked)
        elif page.place is Place.RECEIPT:
            self.chosen = self.chosen if page.chosen is None else dict(page.chosen)
        else:
            self._leave_product(page)
            self.searches += [target] if verb == actions.SEARCH and self.results else []
        self.place = page.place
        return True

    def still_to_choose(self) -> dict[str, str]:
        """The open product's options that the instruction asks for, and that are not so set."""
        offered = (self.product and self.product.options) or {}
        asked = {
            name: self.instruction.asked_value(name, values, self.chosen.get(name))
            for name, values in offered.items()
        }
        return {name: v for name, v in asked.items() if v and v not in self.chosen.values()}

    def not_offered(self, product: Candidate) -> dict[str, str]:
        """The options that the instruction names, and that an opened product does not have."""
        options = self.instruction.options if product.options is not None else ()
        return {name: value for name, value in options if not product.group_of(value)}

    def is_borne_out(self, product: Candidate) -> bool:
        """Whether what has been read of an opened product leaves little doubt that it is right.

        To offer the named options is evidence too, and few products share a flavour, say, or an
        unusual colour.
        """
        options = {} if self.not_offered(product) else dict(self.instruction.options)
        if any(name not in _SHARED_BY_MANY and options[name] not in COLOURS for name in options):
            return True
        enough = 1 - _DOUBT_FOR_AN_OPTION * len(options)
        return self.instruction.share_confirmed(product.text) >= enough

    def _leave_product(self, page: Page) -> None:
        self.product, self.chosen = None, {}
        self.results = page if page.place is Place.RESULTS else None
        for listing in page.listings:
            self.candidates.setdefault(listing.asin, Candidate(listing))

    def _open(self, page: Page, clicked: str) -> None:
        [shown] = page.listings
        if self.product is None or self.product.listing.title != shown.title:
            listed = self.results.listings if self.results else ()
            alike = [each.asin for each in listed if each.title == shown.title]
            key = clicked if clicked in self.candidates else next(iter(alike), shown.title)
            self.product, self.chosen = self.candidates.setdefault(key, Candidate(shown)), {}
        self.product.options = dict(page.options)
        if self.place is Place.PRODUCT:
            self._choose(clicked)

    def _choose(self, value: str) -> bool:
        if name := self.product and self.product.group_of(value):
            self.chosen[name] = value
        return bool(name)

    def _read_details(self, page: Page, clicked: str) -> bool:
        if clicked in actions.DETAILS:
            if self.place not in actions.DETAILS:  # From one such page, no other can be reached.
                self.place = Place(clicked)
        elif self.place is None:  # A Setup has led here.
            self.place = page.place
        elif self.place not in actions.DETAILS:
            return False  # It is a product's page that was cut short.
        if self.product:
            self.product.details[self.place] = page.details
        return True
