"""Starts partway along a win, for tasks that the policy all but always loses.

The start moves back as the policy learns. All that it needs of an env is that a win replays.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from envharness.core.records import Action
from envharness.evolution.weights import ORIGINAL, Group, lane_name
from envharness.experiments.tasks import TaskSet
from envharness.layers.spec import LayerSpec
from envharness.training.mixture import Lane

_RESTART = "restart "
_MOST_OWN = 16
_SELDOM = 0.25
_GROUPS_JUDGED, _FEWEST_GROUPS = 16, 3
_LEARNT = 0.5
_FIRST_STRIDE = 2


@dataclass(frozen=True)
class Win:
    task: str
    seed: int
    actions: Sequence[Action]


def is_restart(group: Group) -> bool:
    return group.stack.startswith(_RESTART)


class _Start:
    """How many of a win's steps are taken for the policy."""

    def __init__(self, win: Win) -> None:
        self.win, self.stride = win, _FIRST_STRIDE
        self.learnt = len(win.actions)
        """The earliest start that it mostly wins from. At 0 the win has nothing left to teach."""
        self.steps = max(0, self.learnt - self.stride)
        self.is_stuck = False
        """Whether it never finds the one step that leads to a start that it has learnt."""

    def follow(self, outcomes: Sequence[bool]) -> None:
        rate = fmean(outcomes)
        self.is_stuck = rate == 0 and self.steps == self.learnt - 1
        if rate >= _LEARNT:
            self.learnt, self.stride = self.steps, 2 * self.stride if rate == 1 else _FIRST_STRIDE
            self.steps = max(0, self.learnt - self.stride)
        elif rate == 0:
            self.steps, self.stride = (self.steps + self.learnt) // 2, 1


@dataclass(frozen=True)
class Restarts:
    original: TaskSet
    task_types: Mapping[str, str]
    demonstrations: Sequence[Win] = ()
    uses_own_wins: bool = False
    mastered: float = 1.0

    def lanes(self, groups: Iterable[Group]) -> list[Lane]:
        """With weights that sum to 1, or none.

        Half goes to the untouched tasks of the same types, where what was learnt must carry over.
        """
        starts, rates = self._follow(groups)
        live = {number: start for number, start in enumerate(starts) if start.learnt}
        types = {self.task_types[start.win.task] for start in starts}
        types = {each for each in types if fmean(rates[each] or [0]) < self.mastered}
        alike = [task for task in self.original.tasks if self.task_types[task] in types]
        half = 0.5 if live and alike else 1.0
        lanes = [self._lane(number, start, half / len(live)) for number, start in live.items()]
        if alike:
            base = self.original.stack
            lanes.append(Lane(ORIGINAL, base.env.name, base.builder(), alike, half))
        return lanes

    def progress(self, groups: Iterable[Group]) -> list[tuple[int, int]]:
        """For each win, how many of its last steps the policy has learnt, and how many it has."""
        starts, _ = self._follow(groups)
        return [(len(s.win.actions) - s.learnt, len(s.win.actions)) for s in starts]

    def _follow(self, groups: Iterable[Group]) -> tuple[list[_Start], dict[str, list[float]]]:
        """Each win's start, and the latest success rates of each type of task."""
        starts, rates = [*map(_Start, self.demonstrations)], defaultdict[str, list[float]](list)
        for group in (group for group in groups if group.outcomes):
            if is_restart(group):
                start = starts[int(group.stack.removeprefix(_RESTART))]
                if group.level == start.steps:
                    start.follow(group.outcomes)
            elif group.stack == ORIGINAL:
                recent = rates[self.task_types[group.task]]
                recent[:] = [*recent, fmean(group.outcomes)][-_GROUPS_JUDGED:]
                is_rare = len(recent) >= _FEWEST_GROUPS and fmean(recent) < _SELDOM
                own = [start for start in starts[len(self.demonstrations) :] if start.learnt]
                if self.uses_own_wins and is_rare and group.only_win and len(own) < _MOST_OWN:
                    starts.append(_Start(Win(group.task, group.seed, group.only_win)))
        return starts, rates

    def _lane(self, number: int, start: _Start, weight: float) -> Lane:
        base, win = self.original.stack, start.win
        setup = LayerSpec(setup={"actions": win.actions[: start.steps], "visible": True})
        return Lane(
            lane_name(f"{_RESTART}{number}", start.steps),
            base.env.name,
            base.with_layers([*base.layers, setup]).builder(),
            [win.task],
            weight,
            seed=win.seed,
            guide=tuple(win.actions[start.steps :]) if start.is_stuck else (),
        )
