"""Weighs each stack by the chance that its next group has both a win and a loss."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from envharness.core.records import Action
from envharness.layers.spec import StackSpec

ORIGINAL = ""
_RECENT = 16
"""A stack is judged on this many of its latest episodes, since the policy changes."""
_LEAST_TO_RETIRE = 8
_KIN_COUNT_AS = 4
"""The record of a stack's component weighs as much as this many of its own episodes."""
_RECENT_GROUPS = 32
_AT_LEVEL = " at level "


class Group(NamedTuple):
    """Episodes of one task that were played together. Errors are left out."""

    stack: str
    task: str
    outcomes: Sequence[bool]
    level: int = 0
    """Where the stack's dial stood."""
    seed: int = 0
    only_win: Sequence[Action] = ()
    """The actions of its win, if it has just one."""

    @staticmethod
    def on_lane(lane: str, task: str, outcomes: Sequence[bool], **rest: Any) -> "Group":
        stack, _, level = lane.partition(_AT_LEVEL)
        return Group(stack, task, outcomes, int(level or 0), **rest)

    @property
    def is_mixed(self) -> bool:
        return len(set(self.outcomes)) > 1


def lane_name(stack: str, level: int) -> str:
    return f"{stack}{_AT_LEVEL}{level}" if level else stack


def chance_of_mixed(outcomes: Sequence[bool], size: int) -> float:
    """For a further group of `size`, from Jeffreys's prior."""

    def all_alike(count: int) -> float:
        return math.prod((count + 0.5 + n) / (len(outcomes) + 1 + n) for n in range(size))

    return 1 - all_alike(sum(outcomes)) - all_alike(len(outcomes) - sum(outcomes))


def share_mixed(groups: Sequence[Group]) -> float:
    recent = groups[-_RECENT_GROUPS:]
    return (sum(group.is_mixed for group in recent) + 1) / (len(recent) + 2)


def component_of(stack: StackSpec) -> str:
    return str((stack.rigged or {}).get("component") or "written by a model")


@dataclass(frozen=True)
class Weigher:
    """Its weights follow from the groups played so far, so a resumed run draws the same."""

    kin: Mapping[str, str]
    """For each stack, what it has in common with others, such as its component."""
    group_size: int
    groups_per_batch: int
    share: float
    mastered: float

    def live(self, groups: Iterable[Group]) -> dict[str, float]:
        """Each stack that is not mastered, with its chance of a mixed group."""
        outcomes, by_kin = defaultdict[str, list[bool]](list), defaultdict(list)
        for group in groups:
            if group.stack in self.kin:
                outcomes[group.stack] += group.outcomes
                by_kin[self.kin[group.stack]].append(group)
        kin_chances = {kin: share_mixed(by_kin[kin]) for kin in set(self.kin.values())}
        chances = {}
        for name, kin in self.kin.items():
            seen = outcomes[name][-_RECENT:]
            if len(seen) < _LEAST_TO_RETIRE or sum(seen) < self.mastered * len(seen):
                # Most stacks are drawn only a few times, so their kin must speak for them at first.
                trust = len(seen) / (len(seen) + _KIN_COUNT_AS)
                own = chance_of_mixed(seen, self.group_size) if seen else 0.0
                chances[name] = trust * own + (1 - trust) * kin_chances[kin]
        return chances

    def with_original(self, groups: Sequence[Group]) -> dict[str, float]:
        """The share of the draws for `ORIGINAL`, and for each stack that is not mastered."""
        chances = self.live(groups)
        total = sum(chances.values())
        # Original tasks that still teach are the best practice, so only the rest is replaced.
        idle = 1 - share_mixed([group for group in groups if group.stack == ORIGINAL])
        # No stack is drawn more than once a batch on average, lest a few be learnt by heart.
        share = min(self.share, idle, total / self.groups_per_batch)
        rigged = {name: share * chance / total for name, chance in chances.items()}
        return {ORIGINAL: 1 - share, **rigged}

    def without_original(self, groups: Sequence[Group]) -> dict[str, float]:
        """Once every stack is mastered, all are drawn alike: a trainer must be given something."""
        chances = self.live(groups) or dict.fromkeys(self.kin, 1.0)
        total = sum(chances.values())
        return {name: chance / total for name, chance in chances.items()}
