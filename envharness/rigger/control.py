"""Whether layers made a difference: their episodes against the plain task's, seed by seed."""

import math
import statistics
from collections.abc import Sequence

from envharness.core.records import Episode, Outcome
from envharness.rigger.objectives import Fit, LengthBand, Objective, SuccessBand
from envharness.rigger.records import Control, Rate

LEAST_EFFECT = 0.1
"""Of the success rate; or, for a band of lengths, as a share of the plain length."""
FEWEST_PAIRS, _MOST_PAIRS = 8, 48
_PAIRS_BEFORE_GIVING_UP = 16
_SIGNIFICANT = 0.02
"""Stricter than usual, since the test is made again after each batch."""

Pairs = Sequence[tuple[Episode, Episode]]
"""A rigged episode, and the plain one with the same seeds for the env and the agent."""


def compared(pairs: Pairs, objective: Objective) -> Control:
    by_length = isinstance(objective, LengthBand)

    def measure(episode: Episode) -> int:
        return len(episode.turns) if by_length else episode.outcome is Outcome.SUCCESS

    changes = [measure(rigged) - measure(plain) for rigged, plain in pairs]
    scale = max(1.0, statistics.fmean(len(plain.turns) for _, plain in pairs)) if by_length else 1
    up, down = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    chance = sum(math.comb(up + down, k) for k in range(min(up, down) + 1)) / 2 ** (up + down)
    return Control(
        plain=Rate.of([plain for _, plain in pairs]),
        rigged=Rate.of([rigged for rigged, _ in pairs]),
        effect=round(statistics.fmean(changes) / scale, 3),
        p_value=round(chance, 4),
    )


def has_effect(pairs: Pairs, objective: Objective) -> bool | None:
    """None asks for more pairs."""
    if len(pairs) < FEWEST_PAIRS:
        return None
    if not isinstance(objective, SuccessBand | LengthBand):  # Only it knows what should differ.
        verdict = objective.screen([plain for _, plain in pairs])
        return None if verdict is None else verdict is not Fit.HIT
    control = compared(pairs, objective)
    if abs(control.effect) >= LEAST_EFFECT and control.p_value <= _SIGNIFICANT:
        return True
    is_futile = len(pairs) >= _PAIRS_BEFORE_GIVING_UP and abs(control.effect) < LEAST_EFFECT
    return False if is_futile or len(pairs) >= _MOST_PAIRS else None
