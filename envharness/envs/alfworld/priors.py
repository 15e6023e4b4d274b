"""Household common sense. `benchmarks/alfworld/learn_priors.py` counts it from training games."""

import functools
import json
import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envharness.envs.alfworld.text import sort_of

PRIORS_FILE = Path(__file__).with_name("priors.json")
_UNHEARD_OF = 0.0005

_LOOK_ALIKES = (
    "mug cup bowl glassbottle winebottle",
    "pot pan kettle plate bowl",
    "knife butterknife fork spoon spatula ladle",
    "apple tomato potato egg lettuce bread",
    "saltshaker peppershaker soapbottle glassbottle",
    "soapbar soapbottle spraybottle candle dishsponge",
    "cloth handtowel towel dishsponge toiletpaper tissuebox papertowelroll soapbar",
    "pen pencil keychain creditcard",
    "cellphone remotecontrol creditcard keychain watch cd alarmclock",
    "book newspaper laptop box tissuebox pillow cd",
    "vase statue bowl candle wateringcan box",
    "pillow teddybear basketball baseballbat tennisracket",
)


@functools.cache
def _priors() -> dict[str, Any]:
    return dict(json.loads(PRIORS_FILE.read_text(encoding="utf-8")))


def search_order(
    room: Iterable[str], wanted: str, destination: str | None, rng: random.Random | None = None
) -> list[str]:
    """The receptacles, by the chance of finding a `wanted` for each step spent on them.

    With `rng`, the sorts are drawn in proportion to that, and each is searched as it is listed.
    """
    priors = _priors()
    found_in, closed = priors["found_in"].get(wanted, {}), priors["closed"]
    places = list(room)
    worth = {}
    for sort, count in Counter(map(sort_of, places)).items():
        chance = found_in.get(sort, 0) * (priors["in_destination"] if sort == destination else 1)
        worth[sort] = (chance + _UNHEARD_OF) / count / (1 + closed.get(sort, 0))
    if rng:
        turn = {sort: rng.expovariate(rate) for sort, rate in worth.items()}
        return sorted(places, key=lambda place: turn[sort_of(place)])
    return sorted(places, key=lambda place: (-worth[sort_of(place)], *in_number_order(place)))


def in_number_order(name: str) -> tuple[str, int, str]:
    return sort_of(name), len(name), name


def is_usually_closed(place: str) -> bool:
    return sort_of(place) in _priors()["closed"]


def fits_in(thing: str, place: str) -> bool:
    return sort_of(place) in _priors()["fits_in"].get(sort_of(thing), ())


@functools.lru_cache(maxsize=256)
def look_alikes(sort: str) -> frozenset[str]:
    """Sorts that a careless reader may take for `sort`. The groups are model-labelled."""
    groups = (group for group in map(str.split, _LOOK_ALIKES) if sort in group)
    return frozenset(other for group in groups for other in group) - {sort}
