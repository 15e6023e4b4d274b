"""The scripted agent. It reads only what a model would, and plans afresh at each step.

So an action that had no effect is simply tried again. After a few tries, it checks its beliefs.
"""

import random
from collections import Counter
from collections.abc import Iterator

from envharness.core.errors import InputError
from envharness.core.records import Observation
from envharness.envs.alfworld.domain import Verb
from envharness.envs.alfworld.memory import Memory
from envharness.envs.alfworld.priors import fits_in, in_number_order, search_order
from envharness.envs.alfworld.text import (
    APPLIANCES,
    OPENING,
    TREATMENT_WORDS,
    Dialect,
    Report,
    Task,
    dialect_of,
    from_last_opening,
    read_command,
    read_report,
    read_task,
    sort_of,
    task_sentence,
)

TRIES = 4
"""How often it tries one action before it doubts itself, or turns to another receptacle."""
_USUAL_WORDS = {"go", "open", "close", "examine", "take", "move", "put", "use", "slice"}
_USUAL_WORDS.update(TREATMENT_WORDS.values())


class ScriptedAgent:
    """Unless it is told to `vary`, the same observations give the same actions."""

    _task: Task
    _variety: random.Random | None = None

    def __init__(self, seed: int = 0) -> None:
        self._last: str | None = None

    def vary(self, seed: int) -> None:
        """For a teacher. From one fixed order, a student never learns to mind where it has been."""
        self._variety = random.Random(seed)

    def act(self, observation: Observation) -> str:
        report = read_report(observation.text)
        if self._last is None or (report.room and self._is_new_game(observation, report)):
            report = read_report(from_last_opening(observation.text))
            self._begin(observation, report)
        self._commands = observation.commands or []
        self._observe(report)
        self._last = self._decide()
        return self._last if self._last in self._commands else self._as_listed(self._last)

    def _as_listed(self, command: str) -> str:
        """The same command under a new first word, if the admissible commands offer one."""
        rest = command.partition(" ")[2]
        for listed in self._commands if rest else ():
            word, _, tail = listed.partition(" ")
            if tail == rest and word not in _USUAL_WORDS:
                return listed
        return command

    def _is_new_game(self, observation: Observation, report: Report) -> bool:
        if read_report(observation.text.rpartition(OPENING)[0]).done:
            return True  # The last game's final reply, and then an opening.
        task = read_task(observation.goal)
        return set(report.room) != set(self._memory.room) or task not in (None, self._task)

    def _begin(self, observation: Observation, report: Report) -> None:
        task = read_task(observation.goal) or read_task(task_sentence(observation.text))
        if task is None:
            shown = observation.goal or observation.text[-200:]
            raise InputError(f"ALFWorld's scripted agent cannot read the task in {shown!r}.")
        self._task, self._last = task, None
        self._memory = Memory()
        self._failures: Counter[str] = Counter()
        self._setbacks: Counter[str] = Counter()
        """Failed actions at each receptacle."""
        self._orders: dict[str, list[str]] = {}
        self._glimpsed: dict[str, str] = {}
        """Where the admissible commands have shown a target."""
        self._checks: list[str] = []
        after_the_task = observation.text.rpartition("Your task is to:")[2].strip()
        mid_task = bool(report.done or report.views or "\n\n" in after_the_task)
        if mid_task and not (report.done and report.done.thing and report.done.place):
            self._checks = ["inventory"]

    def _observe(self, report: Report) -> None:
        memory = self._memory
        memory.update(read_command(self._last or ""), report)
        if self._last is not None and not self._had_effect(self._last, report):
            self._on_failure(self._last)
        if report.done and report.done.verb is Verb.TAKE:
            self._glimpsed.pop(report.done.thing or "", None)
        if report.carrying is not None:
            self._skip_inventory()
        if not memory.room:
            memory.room = tuple(c[6:] for c in self._commands if c.startswith("go to "))
        for command in self._commands:
            if not command.startswith("go to "):
                self._learn_from(command)

    def _learn_from(self, admissible: str) -> None:
        """The list may be thinned or stale. So absence proves nothing, and replies count more."""
        memory, command = self._memory, read_command(admissible)
        place = command.place if command else admissible.removeprefix("examine ")
        if place not in memory.room or f"go to {place}" in self._commands:
            return
        if not command:
            memory.stand_at(place)
        elif command.thing and command.verb in (Verb.TAKE, Verb.PUT):
            taking, thing = command.verb is Verb.TAKE, command.thing
            if "inventory" in self._checks:
                memory.held = None if taking else thing
                self._skip_inventory()
            if not taking:
                memory.dialect = dialect_of(admissible)
            elif sort_of(thing) == self._task.target and self._failures[admissible] < TRIES:
                self._glimpsed[thing] = place
                if thing not in memory.contents.get(place, [thing]) and not memory.held:
                    memory.contents[place].append(thing)

    def _skip_inventory(self) -> None:
        if "inventory" in self._checks:
            self._checks.remove("inventory")

    @staticmethod
    def _had_effect(command: str, report: Report) -> bool:
        if command == "inventory":
            return report.carrying is not None
        return bool(report.done or report.views or report.facing or command == "look")

    def _on_failure(self, command: str) -> None:
        self._failures[command] += 1
        read = read_command(command)
        place = read.place if read else command.removeprefix("examine ")
        self._setbacks[place or ""] += 1
        if any(f"go to {here}" in self._commands for here in self._memory.here):
            self._memory.lose_bearings()  # It may have moved, and missed the reply.
        if command == "inventory" and self._failures[command] % TRIES:
            self._checks.insert(0, command)
        elif self._failures[command] % TRIES == 0 and command != "inventory":
            self._memory.lose_bearings()
            if read and read.thing:
                self._glimpsed.pop(read.thing, None)
                self._checks = ["inventory", *([f"examine {place}"] if place else [])]
        elif read and read.verb is Verb.OPEN and self._failures[command] % 2 == 0:
            self._checks = [f"examine {place}"]
        elif read and read.verb is Verb.TAKE and f"examine {read.thing}" in self._commands:
            self._checks = ["inventory"]

    def _decide(self) -> str:
        memory, task = self._memory, self._task
        if self._checks:
            return self._checks.pop(0)
        if not memory.room:
            return "look"
        delivered = self._delivered()
        if memory.held and sort_of(memory.held) == task.target and memory.held not in delivered:
            return self._carry_on(memory.held)
        if len(delivered) >= task.number:
            return self._on_seeming_done()
        known = [(thing, place) for thing, place in self._targets() if thing not in delivered]
        if not known:
            return self._search(task.target)
        thing, place = min(known, key=lambda one: (*self._cost(one[1]), one[0]))
        if memory.held:
            return self._put_down(memory.held, place)
        return self._reach_into(place) or f"take {thing} from {place}"

    def _targets(self) -> Iterator[tuple[str, str]]:
        contents, target = self._memory.contents, self._task.target + " "
        yield from ((t, place) for t, place in self._glimpsed.items() if place not in contents)
        for place, things in contents.items():
            yield from ((thing, place) for thing in things if thing.startswith(target))

    def _delivered(self) -> list[str]:
        destination = self._destination()
        return self._finished_in(destination) if destination else []

    def _finished_in(self, place: str) -> list[str]:
        return [
            thing
            for thing in self._memory.contents.get(place, ())
            if sort_of(thing) == self._task.target and not self._treatment_due(thing)
        ]

    def _destination(self) -> str | None:
        """Two objects must go into one and the same receptacle."""
        sort = f"{self._task.destination} "
        begun = [p for p in self._memory.contents if p.startswith(sort) and self._finished_in(p)]
        return max(begun, key=lambda place: len(self._finished_in(place)), default=None)

    def _treatment_due(self, thing: str) -> Verb | None:
        verb = self._task.treatment
        return verb if verb and (verb, thing) not in self._memory.treated else None

    def _carry_on(self, thing: str) -> str:
        """The next step with a target in hand."""
        task = self._task
        if verb := self._treatment_due(thing):
            appliance = self._nearest(APPLIANCES[verb])
            return self._reach(appliance) or f"{TREATMENT_WORDS[verb]} {thing} with {appliance}"
        if task.destination:
            return self._deliver(thing, self._destination() or self._nearest(task.destination))
        for place, things in self._memory.contents.items():
            for lamp in things:
                if sort_of(lamp) == task.lamp:
                    return self._reach(place) or f"use {lamp}"
        return self._search(task.lamp or "")

    def _deliver(self, thing: str, place: str) -> str:
        return self._reach_into(place) or self._placement(thing, place)

    def _put_down(self, thing: str, next_stop: str) -> str:
        def preference(place: str) -> tuple[object, ...]:
            tired, away, closed, *rest = self._cost(place)
            return tired, not fits_in(thing, place), away, place != next_stop, closed, *rest

        place = min(self._memory.room, key=preference)
        return self._reach_into(place) or self._placement(thing, place)

    def _placement(self, thing: str, place: str) -> str:
        if dialect := self._memory.dialect:
            return dialect.format(thing, place)
        wordings = [dialect.format(thing, place) for dialect in Dialect]
        return min(wordings, key=self._failures.__getitem__)

    def _search(self, wanted: str) -> str:
        memory = self._memory
        if wanted not in self._orders:
            self._orders[wanted] = search_order(
                memory.room, wanted, self._task.destination, self._variety
            )
        unseen = [place for place in self._orders[wanted] if self._is_unsearched(place)]
        if not unseen:
            return self._on_finding_nothing(wanted)
        place = min(unseen, key=self._tiredness) if self._setbacks else unseen[0]
        shut_here = memory.closed & memory.here
        if shut_here and not self._setbacks:
            place = next((other for other in unseen if other in shut_here), place)
        if step := self._reach(place):
            return step
        return self._open_to_search(place, wanted) if place in memory.closed else f"examine {place}"

    def _is_unsearched(self, place: str) -> bool:
        return place not in self._memory.contents

    def _open_to_search(self, place: str, wanted: str) -> str:
        return f"open {place}"

    def _on_finding_nothing(self, wanted: str) -> str:
        """A listing must have left it out. Search again."""
        keep = self._destination()
        contents = self._memory.contents
        self._memory.contents = {keep: contents[keep]} if keep and len(contents) > 1 else {}
        return self._search(wanted) if contents else "look"

    def _on_seeming_done(self) -> str:
        """The episode goes on, so some reply was not true."""
        place = self._destination()
        self._memory.treated.clear()
        self._memory.contents.pop(place or "", None)
        return self._reach(place) or f"examine {place}" if place else "inventory"

    def _reach(self, place: str) -> str | None:
        """The step towards `place`, or None once there."""
        if place in self._memory.here:
            return None
        go, examine = f"go to {place}", f"examine {place}"
        # Going to a receptacle that shares the present location has no effect either.
        just_failed = self._last == go and self._failures[go] > 2 * self._failures[examine]
        may_be_here = go not in self._commands or examine in self._commands
        return examine if just_failed and may_be_here else go

    def _reach_into(self, place: str) -> str | None:
        memory = self._memory
        if step := self._reach(place):
            return step
        unknown = place not in memory.contents
        if place in memory.closed or (unknown and f"open {place}" in self._commands):
            return f"open {place}"
        return f"examine {place}" if unknown and self._setbacks[place] % 2 else None

    def _nearest(self, sort: str) -> str:
        places = [place for place in self._memory.room if sort_of(place) == sort]
        return min(places, key=self._cost, default=f"{sort} 1")

    def _tiredness(self, place: str) -> int:
        return self._setbacks.get(place, 0) // (TRIES + 1)

    def _cost(self, place: str) -> tuple[object, ...]:
        memory = self._memory
        may_be_closed = place in memory.closed or place not in memory.contents
        return (
            self._tiredness(place),
            place not in memory.here,
            may_be_closed,
            *in_number_order(place),
        )
