"""The two actions, and the buttons that can be clicked."""

from typing import NamedTuple

SEARCH, CLICK = "search", "click"
BACK, PREVIOUS, NEXT, BUY = "back to search", "< prev", "next >", "buy now"
DESCRIPTION, FEATURES, REVIEWS = DETAILS = ("description", "features", "reviews")
BUTTONS = frozenset([BACK, PREVIOUS, NEXT, BUY, *DETAILS])
RESULTS_ON_A_PAGE = 10


class Command(NamedTuple):
    verb: str
    argument: str
    """In lower case, since WebShop ignores the case of it."""


def read_command(text: str) -> Command:
    """As WebShop reads it: the last brackets that hold anything, and all before them as the verb.

    What follows those brackets is ignored, and so is any further line.
    """
    line = text.partition("\n")[0]
    end = line.rfind("]")
    start = line.rfind("[", 1, max(end - 1, 0))
    return Command(line[:start], line[start + 1 : end].lower()) if start > 0 else Command(text, "")


def click(target: str) -> str:
    return f"{CLICK}[{target.lower()}]"


def search(words: str) -> str:
    """Brackets or a line break among the words would spoil the action."""
    return f"{SEARCH}[{' '.join(words.lower().replace('[', ' ').replace(']', ' ').split())}]"
