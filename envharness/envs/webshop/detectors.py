"""WebShop's failure modes, found from an episode's text alone. They need neither data nor extra."""

import functools
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from envharness.core.protocols import Detector, Sighting
from envharness.core.records import Episode
from envharness.core.text import counted, shortened
from envharness.envs.webshop import actions
from envharness.envs.webshop.colours import colour_in
from envharness.envs.webshop.instruction import words_of
from envharness.envs.webshop.memory import Candidate, Memory
from envharness.envs.webshop.pages import Place
from envharness.envs.webshop.trace import Moment, Trace, traces_of

_LEAST_CONFIRMED = 0.5
_SHARE_IN_A_TITLE = 0.8
_FEWEST_TITLE_WORDS = 3
Finder = Callable[[Trace], Iterator[Sighting]]


def _at_the_purchase(notes: Callable[[Trace, Memory, Candidate], Iterator[str]]) -> Finder:
    def find(trace: Trace) -> Iterator[Sighting]:
        purchase = trace.purchase
        product = purchase and purchase.product
        if purchase and product and (found := list(notes(trace, trace.memory, product))):
            yield Sighting(purchase.step, "; ".join(found))

    return find


def _skips_option(trace: Trace, memory: Memory, product: Candidate) -> Iterator[str]:
    for name, value in memory.still_to_choose().items():
        if name not in memory.chosen:
            was_clicked = any(m.product is product for m in _clicks(trace, value) if not m.refused)
            why = ", and leaving the product cleared its click" if was_clicked else ""
            yield f'no {name} is chosen, though the task asks for "{value}"{why}'


def _wrong_option(trace: Trace, memory: Memory, product: Candidate) -> Iterator[str]:
    for name, value in memory.still_to_choose().items():
        if name in memory.chosen:
            yield f'the {name} is "{memory.chosen[name]}", though the task asks for "{value}"'


def _over_price(trace: Trace, memory: Memory, product: Candidate) -> Iterator[str]:
    if memory.instruction.rules_out(prices := product.listing.prices):
        price = f"${min(prices):.2f}{' or more' if prices[1:] else ''}"
        yield f"it costs {price}, and the limit is ${memory.instruction.price_limit:.2f}"


def _unavailable_option(trace: Trace, memory: Memory, product: Candidate) -> Iterator[str]:
    for name, value in memory.not_offered(product).items():
        yield f'it does not come in the {name} "{value}"'
    if memory.instruction.is_template:
        return
    if unmet := memory.instruction.unmet_specifics(product.text):
        said = " and ".join(f'"{word}"' for word in unmet)
        yield f"the task says {said}, and neither the product's title nor its options do"
    # A person's sentence does not mark its options, but the agent's clicks show what it looked for.
    tried = (m.command.argument for m in _clicks(trace) if m.product is product)
    asked, shown = set(words_of(memory.instruction.request)), set(words_of(product.listing.title))
    shown.update(*map(words_of, memory.chosen.values()))
    for value in dict.fromkeys(tried):
        is_missing = value not in actions.BUTTONS and value != product.listing.asin
        if is_missing and not product.group_of(value) and set(words_of(value)) & asked - shown:
            yield f'it tried to choose "{shortened(value, 60)}", which the product does not offer'


def _unchecked_product(trace: Trace, memory: Memory, product: Candidate) -> Iterator[str]:
    instruction = memory.instruction
    if product.details or memory.is_borne_out(product):
        return
    if instruction.share_confirmed(product.text) <= _LEAST_CONFIRMED:
        missing = ", ".join(instruction.unconfirmed(product.text))
        yield f"nothing that it saw of the product says: {shortened(missing, 120)}"


def _uncredited_option(trace: Trace, memory: Memory, product: Candidate) -> Iterator[str]:
    """See `reward.meets`: the choice is reduced to a colour, which is no word of the task's."""
    for name, value in memory.instruction.options:
        colour, words = colour_in(value), re.findall(r"\w+", f"{name} {value}")
        if memory.chosen.get(name) == value and colour and colour not in words:
            yield f'the reward reads the {name} "{value}" as "{colour}", and finds no match'


def _has_opened(trace: Trace) -> bool:
    return any(product.options is not None for product in trace.memory.candidates.values())


def _never_opened(trace: Trace) -> Iterator[Sighting]:
    """An agent that clicks titles has at least tried."""
    shown = len(trace.memory.candidates)
    if shown and not _has_opened(trace) and not any(_clicked_title(trace)):
        yield Sighting(trace.moments[-1].step, f"it was shown {counted(shown, 'product')}")


def _never_bought(trace: Trace) -> Iterator[Sighting]:
    has_bought = trace.purchase or trace.memory.place is Place.RECEIPT
    if _has_opened(trace) and not has_bought:
        yield Sighting(trace.moments[-1].step)


def _clicked_title(trace: Trace) -> Iterator[Sighting]:
    for moment in _clicks(trace):
        words = words_of(moment.command.argument)
        if (
            moment.place is not Place.RESULTS
            or not moment.results
            or len(words) < _FEWEST_TITLE_WORDS
        ):
            continue
        for listing in moment.results.listings:
            title = set(words_of(listing.title))
            if sum(word in title for word in words) >= _SHARE_IN_A_TITLE * len(words):
                yield Sighting(moment.step, f"only click[{listing.asin.upper()}] opens it")
                break


def _dead_button(trace: Trace) -> Iterator[Sighting]:
    for moment in _clicks(trace):
        if moment.refused and _is_shown(moment):
            yield Sighting(moment.step, "the page shows it")


def _is_shown(moment: Moment) -> bool:
    target = moment.command.argument
    if moment.place is Place.RESULTS and moment.results:
        asins = [listing.asin for listing in moment.results.listings]
        return target in (actions.NEXT, actions.BACK, *asins)
    product = moment.product if moment.place is Place.PRODUCT else None
    return bool(
        product and (product.group_of(target) or target in actions.BUTTONS - {actions.NEXT})
    )


def _clicks(trace: Trace, target: str | None = None) -> Iterator[Moment]:
    for moment in trace.moments:
        if moment.command.verb == actions.CLICK and target in (None, moment.command.argument):
            yield moment


class _Mode(NamedTuple):
    summary: str
    find: Finder
    blame: Literal["agent", "env"] = "agent"
    kind: Literal["cause", "symptom"] = "cause"


_MODES = {
    "over_price": _Mode(
        "The agent buys a product whose price is over the task's limit.",
        _at_the_purchase(_over_price),
    ),
    "skips_option": _Mode(
        "The agent buys without choosing an option that the task asks for and the page offers.",
        _at_the_purchase(_skips_option),
    ),
    "wrong_option": _Mode(
        "The agent chooses one value of an option, where the task asks for another on the page.",
        _at_the_purchase(_wrong_option),
    ),
    "unavailable_option": _Mode(
        "The agent buys a product that does not come in an option that the task asks for.",
        _at_the_purchase(_unavailable_option),
    ),
    "unchecked_product": _Mode(
        "The agent buys a product whose page bears out little of the task, and reads neither its "
        "description nor its features.",
        _at_the_purchase(_unchecked_product),
    ),
    "clicked_title": _Mode(
        "The agent clicks a product's title, where only its code can be clicked.", _clicked_title
    ),
    "never_opened": _Mode("The agent is shown products, and never opens one.", _never_opened),
    "never_bought": _Mode(
        "The agent opens a product, but buys nothing.", _never_bought, kind="symptom"
    ),
    "uncredited_option": _Mode(
        "The agent chooses exactly the option that the task names, and WebShop's reward gives no "
        "credit for it.",
        _at_the_purchase(_uncredited_option),
        blame="env",
    ),
    "dead_button": _Mode(
        "The env refuses a click on something that the page shows.", _dead_button, blame="env"
    ),
}

# The detectors run one after another on an episode, and so share the last reading.
_last: tuple[weakref.ref[Episode], list[Trace]] | None = None


def _find(find: Finder, episode: Episode) -> Sequence[Sighting]:
    global _last
    last = _last
    if last is None or last[0]() is not episode:
        last = _last = weakref.ref(episode), list(traces_of(episode))
    return [sighting for trace in last[1] for sighting in find(trace)]


DETECTORS = tuple(
    Detector(name, mode.summary, functools.partial(_find, mode.find), mode.blame, mode.kind)
    for name, mode in _MODES.items()
)
