"""Plays the groups of one update, and gives the episodes of those that teach nothing to others."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from envharness.core.records import Outcome
from envharness.training.mixture import Draw, Lane, draws_for
from envharness.training.recipe import Grpo
from envharness.training.rollouts import Rollout

Play = Callable[[Sequence[Draw]], list[Rollout]]


class Played(NamedTuple):
    rollouts: list[Rollout]
    """Those of a group stand together."""
    replaced: frozenset[int]
    """The groups that were given up, and are not learnt from."""


def play_groups(
    lanes: Sequence[Lane], settings: Grpo, seed: int, update: int, play: Play
) -> Played:
    """Always `tasks_per_update` times `group` episodes, however many groups they make."""
    size, opening = settings.group, settings.replace_after
    if not 0 < opening < size:
        draws = draws_for(lanes, settings.tasks_per_update, size, seed, update)
        return Played(play(draws), frozenset())
    left = settings.tasks_per_update * size
    draws = draws_for(lanes, math.ceil(left / opening), size, seed, update)
    unopened = (draws[start : start + size] for start in range(0, len(draws), size))
    rollouts, replaced, to_finish = list[Rollout](), set[int](), list[Draw]()
    while left:
        # As many as could all be finished, so that a mixed group is seldom cut short.
        room = max(0, left - len(to_finish))
        opened = list(itertools.islice(unopened, math.ceil(room / size)))
        wave = [*to_finish, *(draw for group in opened for draw in group[:opening])][:left]
        rollouts += play(wave)
        left, to_finish = left - len(wave), []
        for group in opened:
            members = [rollout for rollout in rollouts if rollout.group == group[0].group]
            if _is_mixed([rollout for rollout in members if not rollout.is_guided]):
                to_finish += group[opening:]
            elif not _is_mixed(members):
                replaced.add(group[0].group)
    return Played(sorted(rollouts, key=lambda rollout: rollout.group), frozenset(replaced))


def _is_mixed(rollouts: Sequence[Rollout]) -> bool:
    return {Outcome.SUCCESS, Outcome.FAILURE} <= {rollout.episode.outcome for rollout in rollouts}
