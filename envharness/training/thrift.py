"""Teaches a policy to do without some meta-actions, from its own wins with those left out.

A price alone hardly moves a habit: the policy seldom plays without it, so nothing shows the saving.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from envharness.core.records import Action, Record
from envharness.training.metrics import KeptWin, Update
from envharness.training.mixture import Draw, Guide, Lane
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

    def wins_to_keep(self, rollouts: Sequence["Rollout"], finished: int) -> list[KeptWin]:
        """The shortest of each group, once `finished` updates have gone before."""
        groups = defaultdict(list)
        for rollout in rollouts:
            if finished < self.gather and rollout.has_won and not rollout.guide:
                groups[rollout.group].append(rollout.episode)
        return [
            KeptWin(
                stack=won.stack,
                task=won.task,
                seed=won.seed or 0,
                turns=[(answered_verb(turn.observation), turn.action.text) for turn in won.turns],
            )
            for wins in groups.values()
            for won in sorted(wins, key=lambda won: len(won.turns))[:_KEPT_OF_A_GROUP]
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

    def draws(self, earlier: Sequence[Update], lanes: Sequence[Lane], seed: int) -> list[Draw]:
        """Guided ones, for the next update. They follow from the record, so a resume is exact."""
        gathered = earlier[: self.gather]
        if not 0 <= len(earlier) - self.gather < self.teach:
            return []
        verbs, by_name = self.verbs_to_drop(gathered), {lane.name: lane for lane in lanes}
        wins = [win for update in gathered for win in update.wins if verbs and win.stack in by_name]
        draws = []
        for win in random.Random(seed).sample(wins, min(self.wins, len(wins))):
            actions = tuple(Action(text=text) for verb, text in win.turns if verb not in verbs)
            guide = Guide(actions, teaches="thrift")
            draws.append(Draw(len(draws), by_name[win.stack], win.task, win.seed, 0, guide))
        return draws
