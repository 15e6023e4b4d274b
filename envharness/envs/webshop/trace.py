"""An episode read as a visit to the shop, whichever tool logged it."""

from typing import NamedTuple

from envharness.core.records import Action, Episode
from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import Command, read_command
from envharness.envs.webshop.memory import Candidate, Memory
from envharness.envs.webshop.pages import Page, Place, read_page

_REPLIES_LOOKED_AT = 4


class Moment(NamedTuple):
    """A step that reached the shop, and where the agent stood when it took it."""

    step: int
    command: Command
    refused: bool
    place: Place | None
    results: Page | None
    product: Candidate | None


class Trace(NamedTuple):
    moments: list[Moment]
    memory: Memory
    """As it is at the end."""
    purchase: Moment | None


def is_webshop(episode: Episode) -> bool:
    seen = [episode.first, *(turn.observation for turn in episode.turns[:_REPLIES_LOOKED_AT])]
    # The first test is much quicker, and other envs' logs fail it.
    return any(each and "Search" in each.text and _is_a_shop_page(each.text) for each in seen)


def _is_a_shop_page(text: str) -> bool:
    page = read_page(text)
    if page and page.place is Place.SEARCH:
        return "webshop" in text.lower()
    return page is not None and page.place in (Place.RESULTS, Place.PRODUCT)


def instruction_of(episode: Episode) -> str:
    """A page's own is best: a log's goal may be a whole prompt."""
    first = episode.env_first or episode.first
    seen = [first, *(turn.observation for turn in episode.turns[:_REPLIES_LOOKED_AT])]
    pages = (read_page(each.text) for each in seen if each)
    shown = next((page.instruction for page in pages if page and page.instruction), "")
    return shown or (first.goal if first else "")


def command_of(action: Action) -> Command:
    """Some harnesses offer the two actions as tools, such as `click(button_name="Buy Now")`."""
    for verb in (actions.SEARCH, actions.CLICK):
        if action.name.startswith(verb) and len(action.args) == 1:
            return Command(verb, str(*action.args.values()).lower())
    return read_command(action.text.strip())


def trace_of(episode: Episode) -> Trace:
    """From the shop's side: an action that a layer blocked is left out."""
    memory, moments = Memory(instruction_of(episode)), []
    if first := episode.env_first or episode.first:
        memory.update(None, first.text)
    for step, turn in enumerate(episode.turns, 1):
        if turn.executed is None or turn.env_observation is None:
            continue
        command = command_of(turn.executed)
        refused = turn.refused and not turn.intervention  # A layer's refusal is not the shop's.
        moments.append(Moment(step, command, refused, memory.place, memory.results, memory.product))
        is_on_product = memory.place is Place.PRODUCT
        memory.update(command, turn.env_observation.text)
        # Some logs do not hold the receipt.
        if is_on_product and command == (actions.CLICK, actions.BUY) and not refused:
            return Trace(moments, memory, moments[-1])
    return Trace(moments, memory, None)
