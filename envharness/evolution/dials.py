"""Turns a layer up as the policy masters it, and down if the policy always loses."""

import math
from collections import deque
from collections.abc import Iterable
from statistics import fmean

from envharness.evolution.weights import Group

_GROUPS_JUDGED = 8
_RAISE_AT, _LOWER_AT = 0.8, 0.15
_RETURN_AT = 0.5
"""A dial that was turned down goes back sooner, since its start is what has to be learnt."""
_NOTCH = 1.3
_LOWEST, _HIGHEST = -8, 8


def level_after(groups: Iterable[Group], highest: int = _HIGHEST) -> int:
    """Of a dial that starts at 0. It follows from the record, so a resumed run sets the same."""
    level, rates = 0, deque[float](maxlen=_GROUPS_JUDGED)
    for group in groups:
        if group.level != level or not group.outcomes:
            continue
        rates.append(fmean(group.outcomes))
        if len(rates) == _GROUPS_JUDGED:
            enough = _RETURN_AT if level < 0 else _RAISE_AT
            move = (fmean(rates) >= enough) - (fmean(rates) <= _LOWER_AT)
            if move and _LOWEST <= level + move <= highest:
                level += move
                rates.clear()
    return level


def strength_at(level: int, first: float, *, eases: bool = False) -> float:
    """A higher level is always harder, so a layer that helps gets weaker."""
    return round(min(1.0, first * _NOTCH ** (-level if eases else level)), 3)


def top_level(first: float) -> int:
    """That at which a layer reaches its full strength."""
    return math.ceil(math.log(1 / first, _NOTCH))
