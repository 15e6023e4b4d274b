"""A price on each meta-action, which rises only while success holds."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from envharness.core.records import Record
from envharness.training.metrics import Update
from envharness.training.reward import Weight

PRICE = "meta_action_price"
"""In an update's figures: what it charged."""


class Thrift(Record):
    """The price is charged to the turn that asks, so the policy need not guess which one cost."""

    keep: float = Field(default=0.45, ge=0, le=1)
    """The share of its first meta-actions that the policy may keep for nothing."""
    step: Weight = 0.1
    """How far the price moves in an update."""
    highest: Weight = 1.0
    slack: float = Field(default=0.03, ge=0, le=1)
    """Success still holds if it is no more than this below where it began."""
    window: int = Field(default=4, ge=1, le=1000)
    """Success is judged over this many updates."""

    def price_after(self, updates: Sequence[Update]) -> float:
        """It follows from the record alone, so a resumed run charges the same."""
        if len(updates) < self.window:
            return 0.0
        first, latest = updates[: self.window], updates[-self.window :]
        holds = _mean("success", latest) >= _mean("success", first) - self.slack
        is_thrifty = _mean("meta_actions", latest[-1:]) <= self.keep * _mean("meta_actions", first)
        move = self.step if holds and not is_thrifty else -self.step
        return min(self.highest, max(0.0, updates[-1].learning.get(PRICE, 0.0) + move))


def _mean(name: str, updates: Sequence[Update]) -> float:
    return fmean(update.scalars().get(name, 0.0) for update in updates)
