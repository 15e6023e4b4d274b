"""The rows of an update's supervised steps: guides, and what keeps the policy from forgetting."""

import random
from collections.abc import Sequence
from dataclasses import replace

from envharness.training.revision import KEPT_KINDS
from envharness.training.rollouts import Rollout
from envharness.training.rows import Row, Use

_REHEARSED = 2
_REHEARSED_BESIDE_A_NEW_TASK, _RESTORED = 3, 2


def lessons_in(rollouts: Sequence[Rollout], seed: int) -> list[list[Row]]:
    """A step for each guided episode, which a few of the policy's own episodes share."""
    rng = random.Random(seed)
    own = [rollout for rollout in rollouts if rollout.rows and not rollout.guide]
    whole = [r for r in own if not (r.episode.first and r.episode.first.history)]
    wins = [r for r in whole if r.has_won] or [r for r in own if r.has_won]
    new_types = {r.episode.task_type for r in rollouts if r.guide and r.guide.teaches == "task"}
    others = [rollout for rollout in whole if rollout.episode.task_type not in new_types]
    lessons = []
    for guided in rollouts:
        if not (guided.guide and guided.rows) or guided.guide.teaches in KEPT_KINDS:
            continue
        if guided.guide.teaches == "task" and others:
            # A new type of task spills into the others, and their lost episodes show where.
            held = _some([r for r in others if r.has_won], _REHEARSED_BESIDE_A_NEW_TASK, rng)
            restored = _some([r for r in others if not r.has_won], _RESTORED, rng)
        else:
            held, restored = _some(wins, _REHEARSED, rng), []
        taught = _rows_for(Use.COPY, [guided])
        lessons.append(taught + _rows_for(Use.HOLD, held) + _rows_for(Use.RESTORE, restored))
    return lessons


def _rows_for(use: Use, rollouts: Sequence[Rollout]) -> list[Row]:
    return [replace(row, use=use) for rollout in rollouts for row in rollout.rows]


def _some(rollouts: Sequence[Rollout], count: int, rng: random.Random) -> list[Rollout]:
    return rng.sample(rollouts, min(count, len(rollouts)))
