"""The PDDL domain that the fast engine implements, and the check that a game uses it."""

import functools
import hashlib
import re
from enum import StrEnum
from typing import Any, NamedTuple

from envharness.core.errors import EnvHarnessError


class UnsupportedGame(EnvHarnessError):
    """A game holds something that the fast engine or the solver would have to guess at."""


class Verb(StrEnum):
    """The domain's actions, by their PDDL names."""

    LOOK = "look"
    INVENTORY = "inventory"
    HELP = "help"
    EXAMINE_RECEPTACLE = "examinereceptacle"
    EXAMINE_OBJECT = "examineobject"
    GO = "gotolocation"
    OPEN = "openobject"
    CLOSE = "closeobject"
    TAKE = "pickupobject"
    PUT = "putobject"
    CLEAN = "cleanobject"
    HEAT = "heatobject"
    COOL = "coolobject"
    USE = "toggleobject"
    SLICE = "sliceobject"


class Treatment(NamedTuple):
    """A verb, the predicates that it needs, gives and undoes, and the type it is done with."""

    verb: Verb
    needs: str
    gives: str
    undoes: str | None
    appliance: str


TREATMENTS = (
    Treatment(Verb.CLEAN, "cleanable", "isclean", None, "sinkbasintype"),
    Treatment(Verb.HEAT, "heatable", "ishot", "iscool", "microwavetype"),
    Treatment(Verb.COOL, "coolable", "iscool", "ishot", "fridgetype"),
)


class Domain(NamedTuple):
    """What differs between the published versions of the domain."""

    verbs: frozenset[Verb]
    treatments: dict[str, Treatment]
    """By the type of the receptacle."""


STATIC: dict[str, tuple[str, ...]] = {
    "receptacleatlocation": ("receptacle", "location"),
    "receptacletype": ("receptacle", "rtype"),
    "objecttype": ("object", "otype"),
    "cancontain": ("rtype", "otype"),
    "inreceptacleobject": ("object", "object"),
    "openable": ("receptacle",),
    "isreceptacleobject": ("object",),
    "pickupable": ("object",),
    "moveable": ("object",),
    "cleanable": ("object",),
    "heatable": ("object",),
    "coolable": ("object",),
    "toggleable": ("object",),
    "sliceable": ("object",),
}
"""Predicates that no action changes, with the kinds of their arguments."""

DYNAMIC: dict[str, tuple[str, ...]] = {
    "atlocation": ("agent", "location"),
    "holds": ("agent", "object"),
    "holdsany": ("agent",),
    "inreceptacle": ("object", "receptacle"),
    "objectatlocation": ("object", "location"),
    "opened": ("receptacle",),
    "isclean": ("object",),
    "ishot": ("object",),
    "iscool": ("object",),
    "istoggled": ("object",),
    "issliced": ("object",),
}

DELETED: dict[str, tuple[str, ...]] = {
    "not_inreceptacle": ("object", "receptacle"),
    "not_istoggled": ("object",),
}
"""The official engine holds `not_p` only once an action has deleted `p`. Grammars can read it."""

PREDICATES = STATIC | DYNAMIC | DELETED

# Digests of the domain's sections, without comments, case or spacing. `world.py` is their code.
_REQUIRED_SECTIONS = frozenset(
    {
        "56433b368556e292",  # domain
        "9695aa386ccb1c90",  # :requirements
        "b7e2b1a7116d7d5c",  # :types
        "9fdae2373e7521c2",  # :predicates
        "bc81505f6bb8088c",  # :functions
        "6683ee607d8df69f",  # look
        "bb6683f823aa2282",  # inventory
        "f8c0f2a2f4df5f6e",  # examinereceptacle
        "4a0db9ec859b5eae",  # examineobject
        "e3039981bf4da7c4",  # gotolocation
        "36e915c8c14e9e04",  # openobject
        "cd42f8de0f71c105",  # closeobject
        "3bb600db61a873d5",  # pickupobject
        "da2b692e181675b2",  # putobject
        "124cbc096b95a195",  # heatobject
        "91e5a97febd39fc1",  # coolobject
        "503629b58f850fa7",  # toggleobject
        "cb852da1b22b6c5a",  # sliceobject
    }
)
_CLEAN_IN_ANY_SINK = "92426f71472379da"
_CLEAN_IN_A_BASIN = "722984a68a379190"
_HELP_SECTION = "19b42d4b2c34186f"
_MAX_DEPTH = 50


def parse_lists(text: str) -> list[Any]:
    """PDDL as nested lists of lower-case words."""
    words = re.sub(r";.*", "", text).lower().replace("(", " ( ").replace(")", " ) ").split()
    stack: list[list[Any]] = [[]]
    for word in words:
        if word == "(":
            stack.append([])
        elif word != ")":
            stack[-1].append(word)
        elif 1 < len(stack) <= _MAX_DEPTH:
            finished = stack.pop()
            stack[-1].append(finished)
        else:
            raise UnsupportedGame("its PDDL has unbalanced or too deeply nested brackets")
    if len(stack) > 1:
        raise UnsupportedGame("its PDDL has unbalanced brackets")
    return stack[0]


@functools.lru_cache(maxsize=8)
def read_domain(text: str) -> Domain:
    """Raises `UnsupportedGame` unless it is ALFWorld's own."""
    match parse_lists(text):
        case [["define", *sections]]:
            digests = {_digest(section): section for section in sections}
        case _:
            raise UnsupportedGame("its domain is not a PDDL definition")
    cleaning = digests.keys() & {_CLEAN_IN_ANY_SINK, _CLEAN_IN_A_BASIN}
    for digest, section in digests.items():
        if digest not in {*_REQUIRED_SECTIONS, *cleaning, _HELP_SECTION}:
            raise UnsupportedGame(f"its domain differs from ALFWorld's at {section[:2]}")
    if not digests.keys() >= _REQUIRED_SECTIONS or len(cleaning) != 1:
        raise UnsupportedGame("its domain lacks or repeats a part of ALFWorld's")
    treatments = {treatment.appliance: treatment for treatment in TREATMENTS}
    if _CLEAN_IN_ANY_SINK in cleaning:
        treatments["sinktype"] = treatments["sinkbasintype"]
    verbs = frozenset(Verb) - (set() if _HELP_SECTION in digests else {Verb.HELP})
    return Domain(verbs, treatments)


def _digest(section: object) -> str:
    return hashlib.sha256(repr(section).encode(errors="replace")).hexdigest()[:16]
