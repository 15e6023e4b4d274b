"""Plays the groups of one update, and gives the episodes of those that teach nothing to others."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from envharness.core.records import Outcome
from envharness.training.mixture import Draw, Guide, Lane, draws_for
from envharness.training.recipe import Grpo
from envharness.training.rollouts import Rollout

Play = Callable[[Sequence[Draw]], list[Rollout]]


class Played(NamedTuple):
    rollouts: list[Rollout]
    """Those of a group stand together."""
    replaced: frozenset[int]
    """The groups that were given up, and get no advantages. Each may have guided episodes."""
    draws: dict[int, Draw]
    """One of each group."""


def play_groups(
    lanes: Sequence[Lane], settings: Grpo, seed: int, update: int, play: Play
) -> Played:
    """Always `tasks_per_update` times `group` episodes, however many groups they make."""
    size, opening = settings.group, settings.replace_after
    if not 0 < opening < size:
        draws = draws_for(lanes, settings.tasks_per_update, size, seed, update)
        return Played(play(draws), frozenset(), {draw.group: draw for draw in draws})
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
            episodes = [r.episode for r in rollouts if r.group == group[0].group]
            outcomes = {episode.outcome for episode in episodes}
            guides_for, guides = group[0].lane.guides_for, list[Guide]()
            if guides_for and Outcome.FAILURE in outcomes and len(to_finish) < left:
                guides = guides_for(episodes)
            if outcomes >= {Outcome.SUCCESS, Outcome.FAILURE} and not guides:
                to_finish += group[opening:]
            else:
                replaced.add(group[0].group)
                to_finish += map(group[opening].guided_by, guides)
    rollouts.sort(key=lambda rollout: rollout.group)
    return Played(rollouts, frozenset(replaced), {draw.group: draw for draw in draws})
