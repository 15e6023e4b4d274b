"""What an agent can know about the room from the text that it has read."""

from envharness.envs.alfworld.domain import Verb
from envharness.envs.alfworld.text import TREATMENT_WORDS, Command, Dialect, Report

_OPPOSITE = {Verb.HEAT: Verb.COOL, Verb.COOL: Verb.HEAT}


class Memory:
    def __init__(self) -> None:
        self.room: tuple[str, ...] = ()
        self.contents: dict[str, list[str]] = {}
        """What was last seen in each receptacle that has been looked into."""
        self.closed: set[str] = set()
        self.here: set[str] = set()
        """The receptacles known to be at the agent's location. There may be more."""
        self.held: str | None = None
        self.treated: set[tuple[Verb, str]] = set()
        self.placed: set[str] = set()
        self.dialect: Dialect | None = None
        self._neighbours: dict[str, set[str]] = {}

    def update(self, command: Command | None, report: Report) -> None:
        """Take in the reply to `command`. Only the reply is trusted to say what happened."""
        done = report.done
        self.room = self.room or report.room
        self.dialect = report.dialect or self.dialect
        meant = done or command
        if meant and meant.verb is Verb.GO and (done or report.views):
            arrived = report.views[0].place if report.views else meant.place
            self.here = self._neighbours.get(arrived or "", set())
        for view in report.views:
            self.stand_at(view.place)
            if view.contents is None:
                self.closed.add(view.place)
            else:
                self.closed.discard(view.place)
                self.contents[view.place] = list(view.contents)
        for place in report.facing:
            self.stand_at(place)
        if report.carrying is not None:
            self.held = report.carrying[0] if report.carrying else None
        if done:
            self._apply(done)

    def stand_at(self, place: str) -> None:
        """`place` is within reach, so it shares a location with the rest of `here`."""
        self.here.add(place)
        self._neighbours[place] = self.here

    def lose_bearings(self) -> None:
        self.here, self._neighbours = set(), {}

    def _apply(self, done: Command) -> None:
        verb, thing, place = done
        if place:
            self.stand_at(place)
        if verb is Verb.CLOSE and place:
            self.closed.add(place)
        elif verb is Verb.OPEN and place:
            self.closed.discard(place)
        elif verb is Verb.TAKE and thing:
            self.held = thing
            if thing in (contents := self.contents.get(place or "", [])):
                contents.remove(thing)
        elif verb is Verb.PUT and thing and place:
            self.held = None
            self.placed.add(thing)
            if thing not in (contents := self.contents.setdefault(place, [])):
                contents.append(thing)
        elif verb in TREATMENT_WORDS and thing:
            self.held = thing
            self.treated.add((verb, thing))
            if verb in _OPPOSITE:
                self.treated.discard((_OPPOSITE[verb], thing))
