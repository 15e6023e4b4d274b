"""Fits a fault's rate, and the situations in which it is another, as a small decision tree."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envharness.rigger.mirror.history import BURST_FACTS, Facts
from envharness.rigger.mirror.params import Bounds, Case, Condition, meets

TOOL = "tool"
_DEPTH = 6
# The log-likelihood that a split must gain. Tools often differ and faults often come in bursts.
# The other facts offer many splits, and so many chances to fit noise.
_FOR_A_TOOL, _FOR_A_BURST, _FOR_ANOTHER_FACT = 3.0, 4.5, 9.0


class Trial(NamedTuple):
    """A call that the fault could have struck."""

    facts: Facts
    struck: bool


def fit_rates(trials: Sequence[Trial]) -> list[Case]:
    """The first case that holds gives the rate. The last always holds."""
    return list(_cases(trials, {}, _DEPTH))


def for_tool(cases: Sequence[Case], tool: str) -> tuple[float, list[Case]]:
    """One tool's usual rate, and its exceptions."""
    own: list[Case] = []
    for case in cases:
        if case.when.get(TOOL, tool) == tool:
            when = {name: wanted for name, wanted in case.when.items() if name != TOOL}
            if not when:
                return case.rate, own
            own.append(Case(when=when, rate=case.rate))
    raise AssertionError("the last case always holds")


def _cases(trials: Sequence[Trial], when: Condition, depth: int) -> Iterator[Case]:
    splits = _splits(trials) if depth else ()
    gain, name, wanted = max(splits, key=lambda split: split[0], default=(0.0, "", ""))
    if gain <= 0:
        rate = sum(trial.struck for trial in trials) / max(len(trials), 1)
        yield Case.model_construct(when=when, rate=round(rate, 4))
        return
    inside = [trial for trial in trials if meets(trial.facts.get(name), wanted)]
    outside = [trial for trial in trials if not meets(trial.facts.get(name), wanted)]
    yield from _cases(inside, {**when, name: _both(when.get(name), wanted)}, depth - 1)
    yield from _cases(outside, when, depth - (name != TOOL))


def _both(earlier: Bounds | str | None, wanted: Bounds | str) -> Bounds | str:
    if isinstance(earlier, Bounds) and isinstance(wanted, Bounds):
        return earlier.model_copy(update=wanted.model_dump(exclude_none=True))
    return wanted


def _splits(trials: Sequence[Trial]) -> Iterator[tuple[float, str, Bounds | str]]:
    hits = sum(trial.struck for trial in trials)
    if hits in (0, len(trials)):
        return
    seen = Counter(fact for trial in trials for fact in trial.facts.items())
    struck = Counter(fact for trial in trials if trial.struck for fact in trial.facts.items())
    values_of: dict[str, list[float | str]] = {}
    for name, value in seen:
        values_of.setdefault(name, []).append(value)
    whole = _likelihood(hits, len(trials))
    for name, values in values_of.items():
        price = _FOR_A_BURST if name in BURST_FACTS else _FOR_ANOTHER_FACT
        price = _FOR_A_TOOL if name == TOOL else price + math.log(len(values)) / 2
        parts: list[tuple[Bounds | str, int, int]] = [
            (value, struck[name, value], seen[name, value])
            for value in values
            if isinstance(value, str)
        ]
        numbers = sorted(value for value in values if not isinstance(value, str))
        all_hits = sum(struck[name, value] for value in numbers)
        all_calls = sum(seen[name, value] for value in numbers)
        low_hits = low_calls = 0
        for value, following in itertools.pairwise(numbers):
            low_hits, low_calls = low_hits + struck[name, value], low_calls + seen[name, value]
            # The rarer side is the exception, and so is a burst.
            if 2 * low_calls < all_calls and name not in BURST_FACTS:
                parts.append((Bounds(max=value), low_hits, low_calls))
            else:
                parts.append((Bounds(min=following), all_hits - low_hits, all_calls - low_calls))
        for wanted, own_hits, calls in parts:
            apart = _likelihood(own_hits, calls) + _likelihood(hits - own_hits, len(trials) - calls)
            yield apart - whole - price, name, wanted


def _likelihood(hits: int, calls: int) -> float:
    return sum(count * math.log(count / calls) for count in (hits, calls - hits) if count)
