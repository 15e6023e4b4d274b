"""Reads a page of the shop from its text, as we write it and as other people's logs do.

WebShop's `text` mode puts [SEP] between the parts of a page. Its `text_rich` mode and ReAct's
wrapper give each a line, and mark the buttons. Layers may have cut the text, or added to it.
"""

import contextlib
import functools
import json
import re
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from envharness.envs.webshop import actions

SEPARATOR = " [SEP] "
OPTION_NAMES = frozenset(
    """color,size,style,scent,flavor,flavor name,scent name,style name,size name,color name,pattern,
pattern name,fit type,item shape,shape,material,material type,number of items,capacity,design,
item package quantity,package quantity,special size,special size type,configuration,model,length,
width,wattage,edition,team name,offer type,digital storage capacity""".replace("\n", "").split(",")
)
"""The `text` mode does not mark which parts are names, so they are told by this list."""
_RICH_BUTTON = re.compile(r"\[(?:clicked )?button\] (.*) \[(?:clicked )?button_\]")
_BRACKETED_OPTIONS = re.compile(r"([^\[\]]+) \[(.+)\]")
_ASIN = re.compile(r"[A-Z0-9]{10}", re.IGNORECASE)
_PRICE_TAG = re.compile(r"\$(\d{1,9}(?:\.\d+)?)(?: to \$(\d{1,9}(?:\.\d+)?))?(?:\n|$)")
_RESULTS_HEADING = re.compile(r"Page (\d{1,9}) \(Total results: (\d{1,9})\)")
_RECEIPT_MARKS = ("Thank you for shopping with us!", "Your score (min 0.0, max 1.0)")


class Place(StrEnum):
    SEARCH = "search"
    RESULTS = "results"
    PRODUCT = "product"
    DESCRIPTION = actions.DESCRIPTION
    FEATURES = actions.FEATURES
    REVIEWS = actions.REVIEWS
    RECEIPT = "receipt"


class Listing(NamedTuple):
    """A product, as a page shows it."""

    asin: str
    """In lower case. Empty if the page does not say."""
    title: str
    prices: tuple[float, ...]


class Page(NamedTuple):
    place: Place
    """The pages of a product's details all look alike, and are given as its description."""
    instruction: str = ""
    number: int = 0
    total: int = 0
    listings: tuple[Listing, ...] = ()
    """The results, or the one product."""
    options: tuple[tuple[str, tuple[str, ...]], ...] = ()
    details: str = ""
    chosen: tuple[tuple[str, str], ...] | None = None
    """Only WebShop's own receipt shows the options that were chosen."""


@functools.lru_cache(maxsize=1024)
def read_page(text: str) -> Page | None:
    """The last page in the text, since a Setup or a Link shows two. None if there is none."""
    parts, names = _parts(text)
    instruction = ""
    for at in reversed(range(len(parts) - 2)):
        if parts[at].endswith("Instruction:"):
            button = _first_line(parts[at + 2])
            if button == "Search":
                return Page(Place.SEARCH, parts[at + 1])
            if button == "Back to Search":
                instruction, parts = parts[at + 1], parts[at + 2 :]
                break
    if "Back to Search" not in parts:
        return _receipt(parts) if any(mark in text for mark in _RECEIPT_MARKS) else None
    body = parts[parts.index("Back to Search") + 1 :]
    if heading := _RESULTS_HEADING.match(body[0] if body else ""):
        return Page(Place.RESULTS, instruction, int(heading[1]), int(heading[2]), _listings(body))
    if not body or _first_line(body[0]) != "< Prev":
        return None
    details = Page(Place.DESCRIPTION, instruction, details=" ".join(body[1:]))
    return _product_page(instruction, body[1:], names) or details


def _parts(text: str) -> tuple[list[str], Collection[str]]:
    """The parts of the page, and those that are the names of options."""
    if SEPARATOR in text:
        parts = [part.strip() for part in text.split(SEPARATOR)]
        if all(len(part) > 1 and part[0] == part[-1] == "'" for part in parts):  # verl-agent's way.
            parts = [part[1:-1] for part in parts]
        return parts, OPTION_NAMES
    parts, names = [], set()
    for line in filter(None, map(str.strip, text.splitlines())):
        if button := _RICH_BUTTON.fullmatch(line):
            parts.append(button[1].strip())
        elif line[0] == "[" and line.find("]") == len(line) - 1:
            parts.append(line[1:-1])
        elif (options := _BRACKETED_OPTIONS.fullmatch(line)) and options[1].islower():
            names.add(options[1])
            parts += [options[1], *options[2].split("][")]
        else:
            names.add(line)
            parts.append(line)
    return parts, names


def _receipt(parts: Sequence[str]) -> Page:
    with contextlib.suppress(ValueError, IndexError, AttributeError, RecursionError):
        options = json.loads(parts[parts.index("options") + 1]).items()
        return Page(Place.RECEIPT, chosen=tuple((name, str(value)) for name, value in options))
    return Page(Place.RECEIPT)


def _first_line(part: str) -> str:
    return part.partition("\n")[0]


def _prices(part: str) -> tuple[float, ...]:
    tag = _PRICE_TAG.match(part)
    return tuple(float(price) for price in tag.groups() if price) if tag else ()


def _listings(parts: Sequence[str]) -> tuple[Listing, ...]:
    listings = []
    for at in range(2, len(parts)):
        if prices := _prices(parts[at]):
            if _ASIN.fullmatch(parts[at - 2]):
                listings.append(Listing(parts[at - 2].lower(), parts[at - 1], prices))
            elif _ASIN.fullmatch(parts[at - 1]):  # It has no title.
                listings.append(Listing(parts[at - 1].lower(), "", prices))
    return tuple(listings)


def _product_page(instruction: str, parts: Sequence[str], names: Collection[str]) -> Page | None:
    for at in reversed(range(len(parts) - 1)):
        is_price = parts[at].startswith("Price: ") and parts[at + 1].startswith("Rating: ")
        if is_price and (prices := _prices(parts[at].removeprefix("Price: "))):
            *before, title = parts[:at] or [""]
            options = _options(before, names)
            return Page(Place.PRODUCT, instruction, 0, 0, (Listing("", title, prices),), options)
    return None


def _options(
    parts: Sequence[str], names: Collection[str]
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    options: dict[str, list[str]] = {}
    values: list[str] = []
    for part in parts:
        # A name has at least one value, and comes once.
        if not options or (part in names and values and part not in options):
            values = options[part] = []
        else:
            values.append(part.lower())
    return tuple((name, tuple(values)) for name, values in options.items())
