"""Reads ALFWorld's text: the task, commands and replies, in both grammars and in old logs.

It knows nothing of the engine. Lines that it does not recognise are ignored.
"""

import functools
import re
from enum import StrEnum
from typing import NamedTuple

from envharness.envs.alfworld.domain import Verb

NOTHING_HAPPENS = "Nothing happens."
BANNER = "Welcome to TextWorld, ALFRED"
OPENING = "You are in the middle of a room. Looking quickly around you, you see a "
_NAME = r"\b[a-z]{1,40} \d{1,4}\b"
_NAMES = re.compile(_NAME)


class Dialect(StrEnum):
    """How a game words a placement."""

    MOVE = "move {} to {}"
    PUT = "put {} in/on {}"


TREATMENT_WORDS = {Verb.CLEAN: "clean", Verb.HEAT: "heat", Verb.COOL: "cool"}
APPLIANCES = {Verb.CLEAN: "sinkbasin", Verb.HEAT: "microwave", Verb.COOL: "fridge"}
_TREATMENTS = {word: verb for verb, word in TREATMENT_WORDS.items()} | {"hot": Verb.HEAT}


def sort_of(name: str) -> str:
    """What kind of thing a name is: "mug" for "mug 2"."""
    return name.partition(" ")[0]


class Task(NamedTuple):
    """What the task's sentence asks. It has a destination or a lamp."""

    target: str
    destination: str | None = None
    lamp: str | None = None
    treatment: Verb | None = None
    number: int = 1

    @property
    def family(self) -> str:
        """The task type, as the games' folders name it."""
        if self.treatment:
            return f"pick_{TREATMENT_WORDS[self.treatment]}_then_place_in_recep"
        if self.lamp:
            return "look_at_obj_in_light"
        return "pick_two_obj_and_place" if self.number == 2 else "pick_and_place_simple"


_STATEMENT = re.compile(r"Your task is to: *([^\n]*)")
_TASKS = [
    re.compile(pattern)
    for pattern in (
        r"\b(?:put|find) (?P<two>two) (?P<target>\w+) (?:and put them )?in (?P<place>\w+)",
        r"\b(?P<how>clean|heat|cool) some (?P<target>\w+) and put it in (?P<place>\w+)",
        r"\bput (?:a|some) (?:(?P<how>clean|hot|cool) )?(?P<target>\w+) [io]n (?P<place>\w+)",
        r"\b(?:look at|examine the) (?P<target>\w+) (?:under|with) the (?P<lamp>\w+)",
    )
]


def from_last_opening(text: str) -> str:
    """Before a game's opening may stand a prompt's worked examples, or the end of another game."""
    return text[max(0, text.rfind(OPENING)) :]


def task_sentence(text: str) -> str:
    """What follows the last "Your task is to:". A prompt's worked examples come before it."""
    sentences = _STATEMENT.findall(text)
    return sentences[-1].strip() if sentences else ""


@functools.lru_cache(maxsize=1024)
def read_task(sentence: str) -> Task | None:
    """None for a sentence that is not one of ALFWorld's templates."""
    for pattern in _TASKS:
        if match := pattern.search(sentence.lower()):
            found = match.groupdict()
            treatment = _TREATMENTS.get(found.get("how") or "")
            number = 2 if found.get("two") else 1
            return Task(found["target"], found.get("place"), found.get("lamp"), treatment, number)
    return None


class Command(NamedTuple):
    """What a command means to do, whether or not the game accepts its wording."""

    verb: Verb
    thing: str | None = None
    place: str | None = None


_COMMAND = re.compile(
    rf"(?P<word>go to|open|close|take|move|put|place|clean|heat|cool|use) (?:the )?(?P<a>{_NAME})"
    rf"(?: (?:from|to|in/on|into|onto|in|on|with) (?:the )?(?P<b>{_NAME}))?"
)
_LONGEST_COMMAND = 200
_ON_A_PLACE = {"go to": Verb.GO, "open": Verb.OPEN, "close": Verb.CLOSE}
_ON_A_THING = {"take": Verb.TAKE, "use": Verb.USE, **_TREATMENTS}


def read_command(text: str) -> Command | None:
    """None for a command that changes nothing, such as `look`, and for anything unreadable."""
    return _command(text) if len(text) <= _LONGEST_COMMAND else None


@functools.lru_cache(maxsize=4096)
def _command(text: str) -> Command | None:
    if not (match := _COMMAND.fullmatch(text.strip())):
        return None
    if verb := _ON_A_PLACE.get(match["word"]):
        return None if match["b"] else Command(verb, place=match["a"])
    verb = _ON_A_THING.get(match["word"], Verb.PUT)
    return Command(verb, match["a"], match["b"]) if match["b"] or verb is Verb.USE else None


def dialect_of(command: str) -> Dialect | None:
    """The dialect in which `command` is a correctly worded placement."""
    read = read_command(command)
    if read is None or read.verb is not Verb.PUT:
        return None
    return next((d for d in Dialect if d.format(read.thing, read.place) == command.strip()), None)


class View(NamedTuple):
    """A receptacle, as a reply describes it."""

    place: str
    contents: tuple[str, ...] | None
    """None if it is closed."""
    openable: bool


class Report(NamedTuple):
    """All that one observation says."""

    done: Command | None = None
    """The action that it confirms. Old logs and the `put` grammar do not name a `go to`'s place."""
    views: tuple[View, ...] = ()
    room: tuple[str, ...] = ()
    """Every receptacle, from the opening text."""
    facing: tuple[str, ...] = ()
    """The receptacles at the agent's location, from `look`."""
    carrying: tuple[str, ...] | None = None
    """From `inventory`."""
    dialect: Dialect | None = None
    nothing_happens: bool = False


_LIST = r"[^.\n]*"
_SENTENCES = re.compile(
    rf"On the (?P<surface>{_NAME}), you see (?P<on>{_LIST})"
    rf"|The (?P<container>{_NAME}) is (?:closed|open\. In it, you see (?P<inside>{_LIST}))"
    rf"|Looking quickly around you, you see (?P<room>{_LIST})"
    rf"|You are facing the (?P<facing>{_LIST})"
    rf"|You are (?P<carrying>not carrying anything|carrying:{_LIST})"
    rf"|You (?P<did>arrive at|open|close|pick up|move|put|clean|heat|cool|turn on|turn off|sliced)"
    rf" (?:the )?(?P<a>{_NAME})(?: (?:from|to|in/on|using|with) the (?P<b>{_NAME}))?"
)
_DONE_AT = {"arrive at": Verb.GO, "open": Verb.OPEN, "close": Verb.CLOSE}
_DONE_TO = {
    "pick up": Verb.TAKE,
    "move": Verb.PUT,
    "put": Verb.PUT,
    "turn on": Verb.USE,
    "turn off": Verb.USE,
    "sliced": Verb.SLICE,
    **_TREATMENTS,
}
_DIALECTS = {"move": Dialect.MOVE, "put": Dialect.PUT}
_CACHED_LENGTH = 2000


def read_report(text: str) -> Report:
    return _cached_report(text) if len(text) <= _CACHED_LENGTH else _report(text)


def _report(text: str) -> Report:
    done = carrying = dialect = None
    views: list[View] = []
    room: tuple[str, ...] = ()
    facing: tuple[str, ...] = ()
    for match in _SENTENCES.finditer(text):
        if match["surface"]:
            views.append(View(match["surface"], _listed(match["on"]), openable=False))
        elif match["container"]:
            contents = None if match["inside"] is None else _listed(match["inside"])
            views.append(View(match["container"], contents, openable=True))
        elif match["room"] is not None:
            room = _listed(match["room"]) or room
        elif match["facing"] is not None:
            facing = _listed(match["facing"])
        elif match["carrying"]:
            carrying = _listed(match["carrying"])
        elif verb := _DONE_AT.get(match["did"]):
            numbered_location = sort_of(match["a"]) == "loc"
            done = Command(verb, place=None if numbered_location else match["a"])
            dialect = Dialect.PUT if numbered_location else dialect
        else:
            verb = _DONE_TO[match["did"]]
            done = Command(verb, match["a"], None if verb is Verb.SLICE else match["b"])
            dialect = _DIALECTS.get(match["did"], dialect)
    return Report(done, tuple(views), room, facing, carrying, dialect, NOTHING_HAPPENS[:-1] in text)


_cached_report = functools.lru_cache(maxsize=4096)(_report)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(_NAMES.findall(text))
