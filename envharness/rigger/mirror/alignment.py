"""Works out what happened in production: which of a log's calls took effect.

It replays the log up to the first reply that differs. Then it looks for another past under which
that reply is the env's own: a failed call took effect after all, the env had another seed, or a
call that seemed to work did nothing. If there is none, the reply is odd, and may be a fault.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from envharness.diagnosis.reply_shapes import SHORT
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.replaying import Answer, Replayer
from envharness.rigger.mirror.survey import Vocabulary
from envharness.rigger.mirror.texts import (
    agrees,
    built_on,
    echoes,
    is_numbered,
    outline,
    sounds_faulty,
    tokens,
)

_MOST_REPLAYS = 200
"""In the search for one log's past."""
_LOOKED_BACK, _PAIRED = 12, 5
_HABIT = 5
"""After so many times, what became of a reply is expected of it again."""
_PATIENCE = 25
"""After so many tries that never helped, a kind of explanation is not tried again."""
_PLAIN_LENGTH = 200
_Kind = tuple[str, str]
"""A tool, and the outline of its reply."""


class Past(NamedTuple):
    """One account of a log. Steps count from 0."""

    seed: int
    odd: frozenset[int] = frozenset()
    """The steps whose replies are not the env's."""
    skipped: frozenset[int] = frozenset()
    """Those that never reached the env. One that is not odd was a silent no-op."""

    def flipped(self, *steps: int) -> "Past":
        return self._replace(skipped=self.skipped.symmetric_difference(steps))


@dataclass(eq=False)
class Alignment:
    log: Log
    past: Past
    reach: int = 0
    """The first step that the past does not explain. The outcome counts as one more step."""
    answers: dict[int, Answer] = field(default_factory=dict)
    """What the env said, or would have said."""
    telling: dict[int, int] = field(default_factory=dict)
    """For each odd step within reach, how far the replay gets with the opposite effect."""
    blamed: dict[int, set[str]] = field(default_factory=dict)
    """For a step that may be a silent no-op, the tools of which one would do as well."""
    is_left_to_chance: bool = False
    """Whether the replay parts from the log where a seed that the log lacks may be the cause."""

    @property
    def silent(self) -> frozenset[int]:
        return self.past.skipped - self.past.odd

    @property
    def suspects(self) -> set[str]:
        return {tool for step in self.silent for tool in self.blamed.get(step, ())}


class Aligner:
    """It learns from each log what to try first on the next."""

    def __init__(self, replayer: Replayer, vocabulary: Vocabulary, seeds: int) -> None:
        self._replayer, self._vocabulary, self._seeds = replayer, vocabulary, seeds
        self._was_odd, self._was_explained = Counter[_Kind](), Counter[_Kind]()
        self._landed = Counter[_Kind]()
        """The calls that took effect, less those that did not."""
        self._tries, self._helped = Counter[object](), set[object]()
        self._replays = 0
        self._untried_seeds: Iterator[int] = iter(())

    def reach(self, log: Log, past: Past, answers: dict[int, Answer] | None = None) -> int:
        """The first step that `past` does not explain. `answers` is given the env's replies."""
        self._replays += 1
        step = -1
        for step, answer in enumerate(self._replayer.answers(log, past.seed, past.skipped)):
            if answer is None:
                continue
            if answers is not None:
                answers[step] = answer
            is_compared = step < log.answered and step not in past.odd
            if is_compared and not self._matches(log, step, answer):
                return step
        if step + 1 < len(log):
            return step + 1
        return len(log) + (log.won in (None, self._replayer.has_won()))

    def _matches(self, log: Log, step: int, answer: Answer) -> bool:
        return self._vocabulary.matches(log.action(step), answer, log.reply(step))

    def align(self, log: Log) -> Alignment:
        found = Alignment(log, self._first_guess(log))
        self._replays = 0
        reseeds = self._vocabulary.has_chance and not log.knows_seed
        self._untried_seeds = iter(range(1, self._seeds) if reseeds else ())
        while True:
            found.answers = {}
            found.reach = self.reach(log, found.past, found.answers)
            if found.reach > len(log) or (better := self._better(found)) is None:
                break
            found.past = better
        found.is_left_to_chance = found.reach <= len(log) and self._may_be_chance(found)
        self._try_opposites(found)
        return found

    def _first_guess(self, log: Log) -> Past:
        past = Past(log.episode.seed or 0)
        for step in range(log.answered):
            action, reply = log.action(step), log.reply(step)
            if len(reply) > SHORT and not sounds_faulty(reply):
                continue
            kind = _kind_of(log, step)
            is_habit = self._was_odd[kind] >= _HABIT + 3 * self._was_explained[kind]
            if (is_habit and self._vocabulary.is_refusal(action, reply)) or (
                (is_habit or sounds_faulty(reply)) and self._vocabulary.is_foreign(action, reply)
            ):
                past = past._replace(odd=past.odd | {step})
                if self._landed[kind] <= 0:
                    past = past.flipped(step)
        return past

    def _better(self, found: Alignment) -> Past | None:
        """A past that explains more."""
        log, step = found.log, found.reach
        as_odd, odd_reach = self._best(log, self._as_odd(found), step)
        if as_odd and self._is_built_on_the_reply(found, step):
            return as_odd
        is_refusal = as_odd and self._vocabulary.is_refusal(log.action(step), log.reply(step))
        is_usual = as_odd and self._was_odd[_kind_of(log, step)] >= _HABIT
        other, other_reach = self._best(log, self._other_effects(found), step)
        if other and not (is_refusal or is_usual):
            as_odd = None  # What needs no new fault is the simpler story.
        if other is None and self._may_be_chance(found):
            other, other_reach = self._other_seed(found)
        if other is None and not self._is_own_fault(found):
            other, other_reach = self._silent_no_op(found)
            odd_reach += bool(is_refusal or is_usual)  # These win a tie with a silent no-op.
        is_odd = as_odd is not None and odd_reach > other_reach
        if step < log.answered and (is_odd or other):
            counts = self._was_odd if is_odd else self._was_explained
            counts[_kind_of(log, step)] += 1
        return as_odd if is_odd else other

    def _best(self, log: Log, pasts: Iterable[Past], beyond: int) -> tuple[Past | None, int]:
        """The first of those that get furthest, if that is beyond the given step."""
        best = None
        for past in pasts:
            if self._replays > _MOST_REPLAYS or beyond > len(log):
                break
            if (reach := self.reach(log, past)) > beyond:
                best, beyond = past, reach
        return best, beyond

    def _as_odd(self, found: Alignment) -> list[Past]:
        """If the reply that differs can be a fault: with the call carried out, and without."""
        log, step = found.log, found.reach
        if step >= log.answered or step not in found.answers:
            return []
        action, reply = log.action(step), log.reply(step)
        carried_out = found.past._replace(odd=found.past.odd | {step})
        if self._is_built_on_the_reply(found, step):
            return [carried_out]
        if not self._vocabulary.is_foreign(action, reply):
            if self._may_be_chance(found) and not self._vocabulary.excess_of(action, reply):
                return []
            if is_stale(log, step) and not self._vocabulary.is_refusal(action, reply):
                alike = {n for n in range(step, log.answered) if log.shown[n] == log.shown[step]}
                return [found.past._replace(odd=found.past.odd | alike)]
            if not (self._vocabulary.is_refusal(action, reply) or _holds_no_data(log, step)):
                return []
            if found.answers[step].refused and not self._vocabulary.is_refusal(action, reply):
                return []  # Production took a call that the env does not.
        # A call that had no effect may be sent again at once, and fail in the same way.
        later = range(step, log.answered)
        tries = set(itertools.takewhile(lambda n: log.shown[n] == log.shown[step], later))
        past = found.past
        return [past._replace(odd=past.odd | tries, skipped=past.skipped | tries), carried_out]

    def _is_built_on_the_reply(self, found: Alignment, step: int) -> bool:
        log = found.log
        expected = self._vocabulary.expected(log.action(step), found.answers[step])
        return built_on(expected, log.reply(step)) is not None

    def _other_effects(self, found: Alignment) -> Iterator[Past]:
        past = found.past
        earlier = [
            step
            for step in sorted(past.odd | past.skipped)
            if step < found.reach and not self._is_given_up(_kind_of(found.log, step))
        ][-_LOOKED_BACK:]
        yield from map(past.flipped, earlier)
        if len(earlier) > 2:
            yield past._replace(skipped=past.skipped.difference(earlier))
            yield past._replace(skipped=past.skipped.union(earlier))
        for pair in itertools.combinations(earlier[-_PAIRED:], 2):
            yield past.flipped(*pair)

    def _is_own_fault(self, found: Alignment) -> bool:
        """Whether the log or the replay has one of the env's own faults where the two part."""
        log, step = found.log, found.reach
        if log.knows_seed or step not in found.answers:
            return False
        action = log.action(step)
        texts = log.reply(step), self._vocabulary.expected(action, found.answers[step])
        return any(self._vocabulary.is_own_fault(action, text) for text in texts)

    def _may_be_chance(self, found: Alignment) -> bool:
        log, vocabulary = found.log, self._vocabulary
        if log.knows_seed or not vocabulary.has_chance:
            return False
        step = found.reach
        if step < len(log) and log.action(step).name in vocabulary.chance_tools:
            return True
        if step == len(log) and vocabulary.chance_tools:
            return True
        earlier = (vocabulary.is_own_fault(log.action(n), log.reply(n)) for n in range(step))
        return self._is_own_fault(found) or any(earlier)

    def _other_seed(self, found: Alignment) -> tuple[Past | None, int]:
        if self._is_worth_trying("seed"):
            for seed in self._untried_seeds:
                past = found.past._replace(seed=seed)
                if (reach := self.reach(found.log, past)) > found.reach:
                    self._helped.add("seed")
                    return past, reach
        return None, found.reach

    def _silent_no_op(self, found: Alignment) -> tuple[Past | None, int]:
        log, past, step = found.log, found.past, found.reach
        shows_in = log.action(step).name if step < len(log) else None
        worked = [
            n
            for n, answer in found.answers.items()
            if n < step and n not in past.odd and log.action(n).message is None
            if not (answer.refused or answer.ends)
        ]
        reaches: dict[tuple[int, ...], int] = {}
        for n in reversed(worked):
            if len(reaches) == _LOOKED_BACK or self._replays > _MOST_REPLAYS:
                break
            if self._is_worth_trying((log.action(n).name, shows_in)):
                reaches[(n,)] = self.reach(log, past.flipped(n))
        if self._may_be_made_up(found):
            reach = self.reach(log, past.flipped(step))
            if reach > self.reach(log, past._replace(odd=past.odd | {step})):
                reaches[(step,)] = reach
        # One read may show several, of the tools that have had one alone.
        known = [n for n in worked if (log.action(n).name, shows_in) in self._helped][-_PAIRED:]
        for size in range(2, len(known) + 1):
            if max(reaches.values(), default=step) > step or self._replays > _MOST_REPLAYS:
                break
            for steps in itertools.combinations(known, size):
                reaches[steps] = self.reach(log, past.flipped(*steps))
        furthest = max(reaches.values(), default=step)
        # With the wrong seed, leaving a call out may set one reply right by luck.
        if furthest <= (len(log) if self._may_be_chance(found) else step):
            return None, step
        best = [steps for steps, reach in reaches.items() if reach == furthest]
        tools = {log.action(n).name for steps in best for n in steps}
        found.blamed |= dict.fromkeys(best[0], tools)
        self._helped.update((tool, shows_in) for tool in tools)
        return past.flipped(*best[0]), furthest

    def _may_be_made_up(self, found: Alignment) -> bool:
        """Whether the reply that differs is the env's receipt with other numbers in it."""
        log, step = found.log, found.reach
        if step >= log.answered or (answer := found.answers.get(step)) is None or answer.refused:
            return False
        expected = self._vocabulary.expected(log.action(step), answer)
        return outline(expected) == outline(log.reply(step))

    def _is_worth_trying(self, kind: object) -> bool:
        self._tries[kind] += 1
        # Now and then it is tried all the same, since the first logs may have been unlike the rest.
        return not self._is_given_up(kind) or not self._tries[kind] % 10

    def _is_given_up(self, kind: object) -> bool:
        return kind not in self._helped and self._tries[kind] > _PATIENCE

    def _try_opposites(self, found: Alignment) -> None:
        """Shows whether each odd call's effect matters, and what the env would have said."""
        log = found.log
        for step in sorted(n for n in found.past.odd if n < found.reach):
            kind, is_skipped = _kind_of(log, step), step in found.past.skipped
            if not self._is_worth_trying(kind) and self._vocabulary.is_foreign(*log.shown[step]):
                continue  # As with a read, whose effect has never mattered.
            answers: dict[int, Answer] = {}
            opposite = found.past.flipped(step)
            reach = self.reach(log, opposite, answers)
            if answer := answers.get(step) or found.answers.get(step):
                found.answers[step] = answer
                if answer.refused or self._is_built_on_the_reply(found, step):
                    self._helped.add(kind)
            if answer and self._matches(log, step, answer):
                # The env says just that, so it was the agent's own mistake.
                past = opposite if is_skipped and reach >= found.reach else found.past
                if step not in past.skipped:
                    found.past = past._replace(odd=past.odd - {step})
                    continue
            found.telling[step] = reach
            if reach < found.reach:
                self._helped.add(kind)
                self._landed[kind] += -1 if is_skipped else 1


def _kind_of(log: Log, step: int) -> _Kind:
    action, reply = log.action(step), log.reply(step)
    return action.name, outline(reply, action)


def is_stale(log: Log, step: int) -> bool:
    """Whether the same call got the same reply before."""
    action, reply = log.action(step), log.reply(step)
    return any(log.action(n) == action and agrees(log.reply(n), reply) for n in range(step))


def _holds_no_data(log: Log, step: int) -> bool:
    """Such as `[]`. A reply with other data shows that the replay has gone astray."""
    reply, echoed = log.reply(step), echoes(log.action(step)).values()
    if len(reply) > _PLAIN_LENGTH:
        return False
    return all(t == "0" or t in echoed or not is_numbered(t) for t in tokens(reply, echoed))
