"""Teaches a policy to do without some meta-actions, from its own wins with those left out.

A price alone hardly moves a habit: the policy seldom plays without it, so nothing shows the saving.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from envharness.core.records import Record, Turn
from envharness.training.metrics import Update
from envharness.training.mixture import Guide
from envharness.workspace.views import answered_verb

if TYPE_CHECKING:
    from envharness.training.rollouts import Rollout

Verb = Literal["track", "commit", "recall", "note"]
_KEPT_OF_A_GROUP = 2


class Thrift(Record):
    keep: float = Field(default=0.5, ge=0, le=1)
    """The share of its first meta-actions that the policy may keep."""
    order: list[Verb] = Field(default=["note", "track", "recall", "commit"], max_length=4)
    """Those that it may give up, with the least needed first."""
    gather: int = Field(default=25, ge=1, le=100_000)
    """The first updates, whose wins are kept. A policy that is changing its habit plays worse."""
    teach: int = Field(default=25, ge=1, le=100_000)
    """The updates after those, which copy the wins."""
    wins: int = Field(default=64, ge=1, le=4096)
    """How many each of them copies."""

    def wins_to_copy(self, finished: int) -> int:
        return self.wins if 0 <= finished - self.gather < self.teach else 0

    def guides(
        self, rollouts: Sequence["Rollout"], earlier: Sequence[Update]
    ) -> list[tuple[int, Guide]]:
        """The shortest wins of each group, with its number, and without the verbs that are to go."""
        verbs = self.verbs_to_drop(earlier) if 0 < len(earlier) < self.gather else []
        groups = defaultdict(list)
        for rollout in rollouts:
            if verbs and rollout.has_won and not rollout.guide:
                groups[rollout.group].append(rollout.episode.turns)
        return [
            (group, _without(verbs, turns))
            for group, wins in groups.items()
            for turns in sorted(wins, key=len)[:_KEPT_OF_A_GROUP]
        ]

    def verbs_to_drop(self, updates: Sequence[Update]) -> list[Verb]:
        """As few as bring the calls of these updates down to `keep`."""

        def mean(name: str) -> float:
            return fmean(update.scalars().get(name, 0.0) for update in updates)

        verbs, excess = [], (1 - self.keep) * mean("meta_actions")
        for verb in dict.fromkeys(self.order):
            if excess > 0:
                verbs.append(verb)
                excess -= mean(verb)
        return verbs


def _without(verbs: Sequence[Verb], turns: Sequence[Turn]) -> Guide:
    kept = (turn.action for turn in turns if answered_verb(turn.observation) not in verbs)
    return Guide(tuple(kept), teaches="thrift")
