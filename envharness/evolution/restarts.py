"""Starts partway along a win, for tasks that the policy all but always loses.

The start moves back as the policy learns. All that it needs of an env is that a win replays.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from envharness.core.records import Action
from envharness.evolution.weights import ORIGINAL, Group, lane_name, share_mixed
from envharness.experiments.tasks import TaskSet
from envharness.layers.spec import LayerSpec
from envharness.rigger.objectives import wins
from envharness.training.mixture import Guide, Lane

_RESTART = "restart "
_MOST_OWN = 16
_SELDOM = 0.25
_GROUPS_JUDGED, _FEWEST_GROUPS = 16, 3
_LEARNT = 0.5
_FIRST_STRIDE = 4
_ALIKE_PER_MIXED, _MOST_ALIKE = 1.5, 0.75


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

    def follow(self, outcomes: Sequence[bool]) -> None:
        rate = fmean(outcomes)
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

        Untouched tasks of the same types get more as they begin to be won, since what was learnt
        must carry over to them.
        """
        starts, latest = self._follow(groups)
        live = {number: start for number, start in enumerate(starts) if start.learnt}
        types = {self.task_types[start.win.task] for start in starts}
        types = {each for each in types if _rate(latest[each]) < self.mastered}
        alike = [task for task in self.original.tasks if self.task_types[task] in types]
        teaching = share_mixed([group for each in sorted(types) for group in latest[each]])
        share = min(_MOST_ALIKE, _ALIKE_PER_MIXED * teaching) if live and alike else float(not live)
        lanes = [self._lane(n, start, (1 - share) / len(live)) for n, start in live.items()]
        if alike:
            base = self.original.stack
            lanes.append(Lane(ORIGINAL, base.env.name, base.builder(), alike, share))
        return lanes

    def progress(self, groups: Iterable[Group]) -> list[tuple[int, int]]:
        """For each win, how many of its last steps the policy has learnt, and how many it has."""
        starts, _ = self._follow(groups)
        return [(len(s.win.actions) - s.learnt, len(s.win.actions)) for s in starts]

    def _follow(self, groups: Iterable[Group]) -> tuple[list[_Start], dict[str, list[Group]]]:
        """Each win's start, and the latest groups on each type of untouched task."""
        starts, latest = [*map(_Start, self.demonstrations)], defaultdict[str, list[Group]](list)
        for group in (group for group in groups if group.outcomes):
            if is_restart(group):
                start = starts[int(group.stack.removeprefix(_RESTART))]
                if group.level == start.steps:
                    start.follow(group.outcomes)
            elif group.stack == ORIGINAL:
                recent = latest[self.task_types[group.task]]
                recent[:] = [*recent, group][-_GROUPS_JUDGED:]
                is_rare = len(recent) >= _FEWEST_GROUPS and _rate(recent) < _SELDOM
                own = [start for start in starts[len(self.demonstrations) :] if start.learnt]
                if self.uses_own_wins and is_rare and group.only_win and len(own) < _MOST_OWN:
                    starts.append(_Start(Win(group.task, group.seed, group.only_win)))
        return starts, latest

    def _lane(self, number: int, start: _Start, weight: float) -> Lane:
        base, win = self.original.stack, start.win
        setup = LayerSpec(setup={"actions": win.actions[: start.steps], "visible": True})
        rest = Guide(tuple(win.actions[start.steps :]), teaches="task")
        return Lane(
            lane_name(f"{_RESTART}{number}", start.steps),
            base.env.name,
            base.with_layers([*base.layers, setup]).builder(),
            [win.task],
            weight,
            seed=win.seed,
            guides_for=lambda group: [] if wins(group) else [rest],
        )


def _rate(groups: Sequence[Group]) -> float:
    return fmean(fmean(group.outcomes) for group in groups) if groups else 0.0
