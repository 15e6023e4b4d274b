"""An episode read as a visit to the shop, whichever tool logged it."""

from collections.abc import Iterator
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
    # The first test is much quicker, and other envs' logs fail it.
    return any("Search" in text and _is_a_shop_page(text) for text in _first_texts(episode))


def _first_texts(episode: Episode) -> list[str]:
    seen = [episode.first, *(turn.observation for turn in episode.turns[:_REPLIES_LOOKED_AT])]
    return [each.text for each in seen if each]


def _is_a_shop_page(text: str) -> bool:
    page = read_page(text)
    if page and page.place is Place.SEARCH:
        return "webshop" in text.lower()
    return page is not None and page.place in (Place.RESULTS, Place.PRODUCT)


def instruction_of(episode: Episode) -> str:
    """A page's own is best: a log's goal may be a whole prompt."""
    pages = map(read_page, _first_texts(episode))
    shown = next((page.instruction for page in pages if page and page.instruction), "")
    return shown or (episode.first.goal if episode.first else "")


def command_of(action: Action) -> Command:
    """Some harnesses offer the two actions as tools, such as `click(button_name="Buy Now")`."""
    for verb in (actions.SEARCH, actions.CLICK):
        if action.name.startswith(verb) and len(action.args) == 1:
            return Command(verb, str(*action.args.values()).lower())
    return read_command(action.text.strip())


def traces_of(episode: Episode) -> Iterator[Trace]:
    """One for each task: in a dump, nothing but the text marks where a Link hands over.

    They are told from the shop's side, so an action that a layer blocked is left out.
    """
    memory, moments = Memory(instruction_of(episode)), []
    if episode.first:
        memory.update(None, episode.first.text)
    for step, turn in enumerate(episode.turns, 1):
        if turn.executed is None or turn.env_observation is None:
            continue
        command = command_of(turn.executed)
        refused = turn.refused and not turn.intervention  # A layer's refusal is not the shop's.
        moments.append(Moment(step, command, refused, memory.place, memory.results, memory.product))
        # Some logs do not hold the receipt, so the click is what counts.
        if memory.place is not Place.PRODUCT or command != (actions.CLICK, actions.BUY) or refused:
            memory.update(command, turn.env_observation.text)
            continue
        receipt = read_page(turn.env_observation.text)
        if receipt and receipt.place is Place.RECEIPT:
            memory.update(command, turn.env_observation.text)
        yield Trace(moments, memory, moments[-1])
        memory, moments = Memory(), []
        memory.update(None, turn.observation.text)
    if moments:
        yield Trace(moments, memory, None)
