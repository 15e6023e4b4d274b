"""The scripted agent's flaws. Each has the name of the detector that finds it.

A flaw strikes at its rate in each situation that invites it, and the agent does not recover. So
a layer that adds such situations lowers this agent's success, and not the flawless one's.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from enum import StrEnum

from envharness.core.errors import InputError, unknown
from envharness.core.records import Observation
from envharness.envs.alfworld.agent import ScriptedAgent
from envharness.envs.alfworld.domain import Verb
from envharness.envs.alfworld.priors import is_usually_closed, look_alikes
from envharness.envs.alfworld.text import (
    APPLIANCES,
    TREATMENT_WORDS,
    Dialect,
    Report,
    dialect_of,
    sort_of,
)

PATIENCE = 2
"""Every so many receptacles searched in vain are one setback."""
ATTENTION = 4
"""Every so many objects in a listing are one chance to miss the target."""


class Flaw(StrEnum):
    LOOP = "loop"
    WRONG_OBJECT = "wrong_object"
    SKIPPED_TREATMENT = "skipped_treatment"
    UNOPENED_CONTAINER = "unopened_container"
    FORGOTTEN_SECOND = "forgotten_second"
    OVERLOOKED_TARGET = "overlooked_target"
    WRONG_VERB = "wrong_verb"
    UNSEEN_REFERENCE = "unseen_reference"
    ACTED_FROM_AFAR = "acted_from_afar"


FLAWS: dict[str, str] = {
    Flaw.LOOP.value: "After an action with no effect, or a fruitless search, it goes in circles.",
    Flaw.WRONG_OBJECT.value: "It takes a look-alike for the target, and does the task with that.",
    Flaw.SKIPPED_TREATMENT.value: "It forgets to heat, cool or clean, more so after a long search.",
    Flaw.UNOPENED_CONTAINER.value: "At a closed container, it gives up opening things.",
    Flaw.FORGOTTEN_SECOND.value: "With one of two objects placed, it stops looking for the other.",
    Flaw.OVERLOOKED_TARGET.value: "It misses the target in a listing, more so in a long one.",
    Flaw.WRONG_VERB.value: "It words a placement as the other grammar does, and never corrects it.",
    Flaw.UNSEEN_REFERENCE.value: "After a fruitless search, it acts as if it had found the target.",
    Flaw.ACTED_FROM_AFAR.value: "It tries to open containers without going to them.",
}


class FlawedAgent(ScriptedAgent):
    def __init__(self, seed: int, flaws: Mapping[str, float]) -> None:
        super().__init__(seed)
        for name, rate in flaws.items():
            if name not in FLAWS:
                raise unknown("ALFWorld flaw", name, FLAWS)
            if not (isinstance(rate, int | float) and 0 <= rate <= 1):
                raise InputError(f"The rate of {name} must be from 0 to 1, not {rate!r}.")
        self._rates, self._rng = dict(flaws), random.Random(seed)
        self.opportunities: Counter[Flaw] = Counter()
        """How often each flaw could have struck so far, whatever its rate."""

    def _strikes(self, flaw: Flaw, chances: int = 1) -> bool:
        self.opportunities[flaw] += chances
        rate = self._rates.get(flaw, 0)
        return rate > 0 and self._rng.random() >= (1 - rate) ** chances

    def _begin(self, observation: Observation, report: Report) -> None:
        super()._begin(observation, report)
        self._derailed: Iterator[str] | None = None
        self._noticed: set[str] = set()
        self._blind_spots: set[str] = set()
        self._left_shut: set[str] = set()
        self._fruitless = 0
        self._forgot_treatment = self._forgot_second = False

    def _decide(self) -> str:
        return next(self._derailed) if self._derailed else super()._decide()

    def _derail(self, commands: Iterator[str]) -> None:
        self._derailed = self._derailed or itertools.chain(commands, self._wander())

    def _observe(self, report: Report) -> None:
        super()._observe(report)
        if self._derailed:
            return
        done, held = report.done, self._memory.held
        if done and sort_of(done.thing or "") == self._task.target:
            if done.verb is Verb.TAKE:
                self._may_forget_treatment()
                if self._task.number == 2 and not self._delivered():
                    self._forgot_second = self._strikes(Flaw.FORGOTTEN_SECOND)
            elif done.verb is Verb.PUT:
                self._may_forget_second()
        for place, contents, _ in report.views:
            if contents is not None and place not in self._noticed:
                self._noticed.add(place)
                if sort_of(held or "") != self._task.target:
                    self._read_listing(place, contents)

    def _read_listing(self, place: str, contents: tuple[str, ...]) -> None:
        target = self._task.target
        if any(sort_of(thing) == target for thing in contents):
            if self._strikes(Flaw.OVERLOOKED_TARGET, math.ceil(len(contents) / ATTENTION)):
                self._blind_spots.add(place)
            return
        if any(where not in self._blind_spots for _, where in self._fresh_targets()):
            return
        decoys = [thing for thing in contents if sort_of(thing) in look_alikes(target)]
        if decoys and not self._memory.held and self._strikes(Flaw.WRONG_OBJECT):
            self._derail(self._go_through_the_motions(min(decoys), place))
        self._may_forget_second()
        self._fruitless += 1
        if self._fruitless % PATIENCE == 0:
            self._may_forget_treatment()
            if self._strikes(Flaw.LOOP):
                self._derail(self._circle())
            if self._strikes(Flaw.UNSEEN_REFERENCE):
                self._derail(self._go_through_the_motions(f"{target} 1", place))

    def _fresh_targets(self) -> Iterator[tuple[str, str]]:
        delivered = self._delivered()
        return (found for found in self._targets() if found[0] not in delivered)

    def _may_forget_treatment(self) -> None:
        if self._task.treatment and self._strikes(Flaw.SKIPPED_TREATMENT):
            self._forgot_treatment = True

    def _may_forget_second(self) -> None:
        halfway = self._task.number == 2 and len(self._delivered()) == 1
        if halfway and (self._forgot_second or self._strikes(Flaw.FORGOTTEN_SECOND)):
            self._derail(self._wander())

    def _on_failure(self, command: str) -> None:
        super()._on_failure(command)
        if not self._derailed and self._strikes(Flaw.LOOP):
            self._derail(self._circle())

    def _targets(self) -> Iterator[tuple[str, str]]:
        return (found for found in super()._targets() if found[1] not in self._blind_spots)

    def _treatment_due(self, thing: str) -> Verb | None:
        forgotten = self._forgot_treatment and thing in self._memory.placed
        return None if forgotten else super()._treatment_due(thing)

    def _carry_on(self, thing: str) -> str:
        if self._forgot_treatment and self._task.destination:
            return self._deliver(thing, self._nearest(self._task.destination))
        return super()._carry_on(thing)

    def _reach(self, place: str) -> str | None:
        step = super()._reach(place)
        invites = step == f"go to {place}" and is_usually_closed(place) and not self._derailed
        if not (invites and self._strikes(Flaw.ACTED_FROM_AFAR)):
            return step
        alike = [other for other in self._memory.room if sort_of(other) == sort_of(place)]
        self._derail(iter([f"open {other}" for other in alike]))
        return f"open {place}"

    def _is_unsearched(self, place: str) -> bool:
        return place not in self._left_shut and super()._is_unsearched(place)

    def _open_to_search(self, place: str, wanted: str) -> str:
        if self._left_shut or self._strikes(Flaw.UNOPENED_CONTAINER):
            self._left_shut.add(place)
            return self._search(wanted)
        return super()._open_to_search(place, wanted)

    def _deliver(self, thing: str, place: str) -> str:
        step = super()._deliver(thing, place)
        if step != f"open {place}" or not (
            self._left_shut or self._strikes(Flaw.UNOPENED_CONTAINER)
        ):
            return step
        placement = self._placement(thing, place)
        self._derail(iter([placement]))
        return placement

    def _placement(self, thing: str, place: str) -> str:
        right = super()._placement(thing, place)
        if self._derailed or not self._strikes(Flaw.WRONG_VERB):
            return right
        other = Dialect.PUT if dialect_of(right) is Dialect.MOVE else Dialect.MOVE
        wrong = other.format(thing, place)
        self._derail(iter([f"put {thing} on {place}", f"put {thing} in {place}", wrong]))
        return wrong

    def _on_finding_nothing(self, wanted: str) -> str:
        if not (self._left_shut or self._blind_spots):
            return super()._on_finding_nothing(wanted)
        self._derail(self._wander())
        return self._decide()

    def _on_seeming_done(self) -> str:
        if not self._forgot_treatment:
            return super()._on_seeming_done()
        self._derail(self._wander())
        return self._decide()

    def _go_through_the_motions(self, thing: str, source: str) -> Iterator[str]:
        """The whole task with `thing`, whatever the replies say."""
        task = self._task
        yield (take := f"take {thing} from {source}")
        if self._memory.held != thing:
            yield take
        if task.treatment:
            appliance = self._nearest(APPLIANCES[task.treatment])
            yield from filter(None, [self._reach(appliance)])
            yield f"{TREATMENT_WORDS[task.treatment]} {thing} with {appliance}"
        if task.destination:
            place = self._nearest(task.destination)
            yield from filter(None, [self._reach(place)])
            yield from filter(None, [self._reach_into(place)])
            yield self._placement(thing, place)

    def _known_places(self) -> list[str]:
        """Receptacles already visited, apart from those at the present location."""
        memory = self._memory
        visited = [*memory.contents, *sorted(memory.closed - memory.contents.keys())]
        return [place for place in visited if place not in memory.here]

    def _circle(self) -> Iterator[str]:
        here, earlier = sorted(self._memory.here)[:1], self._known_places()[-1:]
        if here and earlier:
            return itertools.cycle([f"go to {place}" for place in earlier + here])
        return itertools.cycle(["look", "inventory"])

    def _wander(self) -> Iterator[str]:
        """What a model does when it thinks that it has finished, or has no idea left."""
        recent: list[str] = []
        while True:
            options = [f"go to {place}" for place in self._known_places()]
            options += [f"examine {place}" for place in sorted(self._memory.here)]
            options += ["look", "inventory"]
            recent = [
                *recent[-2:],
                self._rng.choice([o for o in options if o not in recent] or options),
            ]
            yield recent[-1]
