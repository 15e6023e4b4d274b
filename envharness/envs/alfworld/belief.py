"""ALFWorld's Belief: facts, evidence for subgoals, and lessons, from the game's text alone."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envharness.core.belief import BeliefParser, Fact
from envharness.core.records import Action, Observation
from envharness.envs.alfworld.domain import Verb
from envharness.envs.alfworld.memory import Memory
from envharness.envs.alfworld.text import (
    TREATMENT_WORDS,
    Task,
    from_last_opening,
    read_command,
    read_report,
    read_task,
    sort_of,
    task_sentence,
)

_FIND = "find"
_CONDITIONS = {Verb.CLEAN: "is clean", Verb.HEAT: "is hot", Verb.COOL: "is cool"}
_WORDS_FOR: dict[Verb | str, str] = {
    _FIND: "find locate search",
    Verb.TAKE: "take pick get grab hold",
    Verb.PUT: "put place move",
    Verb.CLEAN: "clean cleaned wash rinse",
    Verb.HEAT: "heat heated hot warm",
    Verb.COOL: "cool cooled cold chill",
    Verb.USE: "use turn switch",
    Verb.GO: "go reach walk",
    Verb.OPEN: "open",
}
_VERB_OF = {word: verb for verb, words in _WORDS_FOR.items() for word in words.split()}
_TWO = frozenset("second another other two both".split())
_FILLER = frozenset(
    "a an the some it them and then up in on to into onto at from with for using first".split()
)
_NAME_OR_WORD = re.compile(r"[a-z]+(?: \d+)?")


class _Subgoal(NamedTuple):
    verbs: frozenset[Verb | str]
    names: tuple[str, ...]
    number: int


@functools.lru_cache(maxsize=4096)
def _read_subgoal(text: str) -> _Subgoal | None:
    words = [word for word in _NAME_OR_WORD.findall(text.lower()) if word not in _FILLER]
    verbs = frozenset(_VERB_OF[word] for word in words if word in _VERB_OF)
    names = tuple(word for word in words if word not in _VERB_OF and word not in _TWO)
    return _Subgoal(verbs, names, 1 if _TWO.isdisjoint(words) else 2) if verbs and names else None


def _is(name: str, wanted: str) -> bool:
    return wanted in (name, sort := sort_of(name), sort + "s")


class AlfWorldBelief(BeliefParser):
    def __init__(self) -> None:
        self._memory = Memory()
        self._task: Task | None = None
        self._history: dict[str, set[tuple[Verb | str, str]]] = defaultdict(set)
        """For each object and receptacle, what has been done to it, and where."""
        self._origins: dict[str, str] = {}
        self._searched: dict[str, None] = {}

    def update(self, action: Action | None, observation: Observation) -> None:
        text = observation.text if action else from_last_opening(observation.text)
        if action is None:
            self._task = read_task(observation.goal) or read_task(task_sentence(text))
        report = read_report(text)
        self._memory.update(read_command(action.text) if action else None, report)
        for view in report.views:
            if view.contents is not None:
                self._searched[view.place] = None
            for thing in view.contents or ():
                self._history[thing].add((_FIND, view.place))
        if done := report.done:
            if done.verb is Verb.TAKE and done.thing and done.thing not in self._memory.placed:
                self._origins[done.thing] = done.place or ""
                self._history[done.thing].add((_FIND, done.place or ""))
            if name := done.thing or done.place:
                self._history[name].add((done.verb, done.place or ""))

    def facts(self) -> Sequence[Fact]:
        memory, task = self._memory, self._task
        wanted = (task.target, task.lamp) if task else ()
        about_things = list(self._about_things())
        here = [Fact("you", f"are at {', '.join(sorted(memory.here))}")] if memory.here else []
        searched = [Fact("searched:", ", ".join(self._searched))] if self._searched else []
        left = [place for place in memory.room if place not in self._searched]
        return [
            *here,
            *searched,
            *(fact for fact in about_things if sort_of(fact.subject) in wanted),
            *([Fact("not searched:", ", ".join(left))] if left else []),
            *(Fact(place, "is closed") for place in sorted(memory.closed)),
            *(fact for fact in about_things if sort_of(fact.subject) not in wanted),
            *(Fact(place, "is empty") for place in self._searched if not memory.contents[place]),
        ]

    def _about_things(self) -> Iterator[Fact]:
        memory = self._memory
        if memory.held:
            yield Fact(memory.held, "is held")
        yield from (
            Fact(thing, _CONDITIONS[verb]) for verb, thing in sorted(memory.treated, key=str)
        )
        for place, things in reversed(memory.contents.items()):
            yield from (Fact(thing, f"is in {place}") for thing in things)

    def confirms(self, subgoal: str) -> bool | None:
        if (read := _read_subgoal(subgoal)) is None:
            return None
        memory, (first, *others) = self._memory, read.names
        if (
            read.verbs <= {Verb.GO, _FIND}
            and not others
            and any(_is(p, first) for p in memory.here)
        ):
            return True
        if Verb.GO in read.verbs:
            return False if read.verbs == {Verb.GO} else None
        if read.verbs == {Verb.TAKE} and not (memory.held and _is(memory.held, first)):
            return False
        done, placing = 0, read.verbs & {Verb.PUT} or read.verbs
        for name, events in self._history.items():
            if name.startswith(first[:-1]) and _is(name, first):
                places = [place for verb, place in events if verb in placing]
                done += read.verbs <= {verb for verb, _ in events} and all(
                    any(_is(place, other) for place in places) for other in others
                )
        return done >= read.number

    def next_subgoal(self) -> str | None:
        if (task := self._task) is None:
            return None
        memory, target = self._memory, task.target
        if task.number == 2 and self.confirms(f"put {target} in {task.destination}"):
            target = f"second {target}"
        if not (memory.held and sort_of(memory.held) == task.target):
            return f"take {target}" if self.confirms(f"find {target}") else f"find {target}"
        if task.treatment and (task.treatment, memory.held) not in memory.treated:
            return f"{TREATMENT_WORDS[task.treatment]} {target}"
        if task.lamp:
            return f"use {task.lamp}" if self.confirms(f"find {task.lamp}") else f"find {task.lamp}"
        return f"put {target} in {task.destination}"

    def lessons(self) -> Sequence[Fact]:
        found = {(sort_of(thing), sort_of(place)): None for thing, place in self._origins.items()}
        return [Fact(f"where to find {thing}", place) for thing, place in found if place]
