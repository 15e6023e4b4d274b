"""Teaches a policy to do without meta-actions, from its own wins, and only while success holds.

A price alone hardly moves a habit: the policy seldom plays without it, so nothing shows the saving.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from envharness.core.records import Episode, Record
from envharness.training.metrics import Update
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb

Verb = Literal["track", "commit", "recall", "note"]


class Thrift(Record):
    keep: float = Field(default=0.45, ge=0, le=1)
    """The share of its first meta-actions that the policy may keep."""
    order: list[Verb] = Field(default=["note", "recall", "track", "commit"], max_length=4)
    """Those that it may give up, with the least needed first."""
    wins: int = Field(default=8, ge=1, le=4096)
    """The most that an update plays again without them."""
    slack: float = Field(default=0.05, ge=0, le=1)
    """Success still holds if it is no more than this below where it began."""
    window: int = Field(default=2, ge=1, le=1000)
    """Success is judged over this many updates."""

    def verbs_to_drop(self, updates: Sequence[Update]) -> list[Verb]:
        """They follow from the record alone, so a resumed run drops the same."""
        if len(updates) < self.window:
            return []
        first, latest = updates[: self.window], updates[-self.window :]
        if _mean("success", latest) < _mean("success", first) - self.slack:
            return []
        verbs, excess = [], (1 - self.keep) * _mean("meta_actions", first)
        for verb in dict.fromkeys(self.order):
            if excess > 0:
                verbs.append(verb)
                excess -= _mean(verb, first)
        return verbs


def without(verbs: Sequence[Verb], won: Episode) -> Guide | None:
    """None if the episode used none of them."""
    kept = [turn.action for turn in won.turns if answered_verb(turn.observation) not in verbs]
    return Guide(tuple(kept)) if len(kept) < len(won.turns) else None


def _mean(name: str, updates: Sequence[Update]) -> float:
    return fmean(update.scalars().get(name, 0.0) for update in updates)
