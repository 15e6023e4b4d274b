"""What a round of `evolve` trains on, as weighted lanes.

Production's faults and the restarts get fixed shares. Original tasks and stacks get the rest.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from envharness.core.protocols import Component
from envharness.evolution.config import Mixing
from envharness.evolution.dials import level_after, strength_at
from envharness.evolution.production import PRODUCTION, TOP_LEVEL, Production
from envharness.evolution.rescues import rescues
from envharness.evolution.restarts import Restarts
from envharness.evolution.spreading import Design
from envharness.evolution.weights import ORIGINAL, Group, Weigher, component_of, lane_name
from envharness.experiments.tasks import TaskSet
from envharness.layers.spec import StackSpec
from envharness.training.mixture import Lane


@dataclass(frozen=True)
class Mix:
    original: TaskSet
    stacks: Mapping[str, StackSpec]
    mixing: Mixing
    group_size: int
    groups_per_batch: int
    components: Mapping[str, Component] = field(default_factory=dict)
    """Those whose dials may be turned."""
    production: Production | None = None
    restarts: Restarts | None = None
    _turned: dict[tuple[str, int], tuple[int, StackSpec]] = field(default_factory=dict)

    def live(self, groups: Iterable[Group]) -> dict[str, float]:
        groups = list(groups)
        return self._weigher().live(_at_their_levels(groups, self._as_dialled(groups)))

    def levels(self, groups: Iterable[Group]) -> dict[str, int]:
        """Where each dial stands: that of each component, and production's."""
        by_dial = defaultdict(list)
        for group in groups:
            if group.stack in self.stacks:
                by_dial[component_of(self.stacks[group.stack])].append(group)
            elif group.stack == PRODUCTION:
                by_dial[PRODUCTION].append(group)
        levels = {name: level_after(by_dial[name]) for name in by_dial if name in self.components}
        if self.production and self.production.components():  # A model's Rules have no dial.
            levels[PRODUCTION] = level_after(by_dial[PRODUCTION], TOP_LEVEL)
        return levels

    def lanes(self, groups: Iterable[Group]) -> list[Lane]:
        groups, base = list(groups), self.original.stack
        lanes = self._rigged_and_original(groups)
        if self.restarts and (restarts := self.restarts.lanes(groups)):
            lanes = _blended(restarts, self.mixing.restarts, lanes)
        if self.production:
            level = self.levels(groups).get(PRODUCTION, 0)
            stack = self.production.around(base, level)
            lane = self._lane(lane_name(PRODUCTION, level), stack, self.original.tasks, 1.0)
            lanes = _blended([lane], self.mixing.production, lanes)
        return lanes

    def _rigged_and_original(self, groups: Sequence[Group]) -> list[Lane]:
        base, dialled = self.original.stack, self._as_dialled(groups)
        weights = self._weigher().with_original(_at_their_levels(groups, dialled))
        env = base.env.name
        lanes = [Lane(ORIGINAL, env, base.builder(), self.original.tasks, weights.pop(ORIGINAL))]
        for name, weight in weights.items():
            level, stack = dialled[name]
            lanes.append(self._lane(lane_name(name, level), stack, [stack.task or ""], weight))
        return lanes

    def _lane(self, name: str, stack: StackSpec, tasks: Sequence[str], weight: float) -> Lane:
        build = stack.builder()
        guides_for = functools.partial(rescues, build) if self.mixing.rescues else None
        return Lane(name, stack.env.name, build, tasks, weight, guides_for=guides_for)

    def _as_dialled(self, groups: Sequence[Group]) -> dict[str, tuple[int, StackSpec]]:
        levels = self.levels(groups)
        return {
            name: self._turned_to(name, levels.get(component_of(stack), 0))
            for name, stack in self.stacks.items()
        }

    def _turned_to(self, name: str, level: int) -> tuple[int, StackSpec]:
        """The nearest level that changes the stack and passes the gates, with that stack."""
        stack = self.stacks[name]
        if not (level and isinstance(first := (stack.rigged or {}).get("strength"), int | float)):
            return 0, stack
        if (name, level) not in self._turned:
            nearer_level, nearer = self._turned_to(name, level - (1 if level > 0 else -1))
            component = self.components[component_of(stack)]
            strength = strength_at(level, first, eases=component.eases)
            proofs = [each.witness.actions for each in (nearer, stack) if each.witness]
            design = Design("dial", None, component, strength)
            turned = design.stack_for(self.original.stack, stack.task or "", proofs)
            if isinstance(turned, StackSpec) and turned.layers != nearer.layers:
                self._turned[name, level] = level, turned
            else:
                self._turned[name, level] = nearer_level, nearer
        return self._turned[name, level]

    def _weigher(self) -> Weigher:
        kin = {name: component_of(stack) for name, stack in self.stacks.items()}
        sizes = self.group_size, self.groups_per_batch
        return Weigher(kin, *sizes, self.mixing.share, self.mixing.mastered)


def _at_their_levels(
    groups: Sequence[Group], dialled: Mapping[str, tuple[int, StackSpec]]
) -> list[Group]:
    """A stack whose dial has moved is judged afresh."""
    return [g for g in groups if g.stack not in dialled or g.level == dialled[g.stack][0]]


def _blended(first: Sequence[Lane], share: float, rest: Sequence[Lane]) -> list[Lane]:
    lanes = [replace(lane, weight=lane.weight * (1 - share)) for lane in rest]
    return lanes + [replace(lane, weight=lane.weight * share) for lane in first if share]
