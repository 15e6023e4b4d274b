"""What a round of `evolve` trains on: the original tasks and the stacks, as weighted lanes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from envharness.evolution.config import Mixing
from envharness.evolution.weights import ORIGINAL, Group, Weigher, component_of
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

    def live(self, groups: Iterable[Group]) -> dict[str, float]:
        return self._weigher().live(groups)

    def lanes(self, groups: Iterable[Group]) -> list[Lane]:
        weights, base = self._weigher().with_original(list(groups)), self.original.stack
        env = base.env.name
        lanes = [Lane(ORIGINAL, env, base.builder(), self.original.tasks, weights.pop(ORIGINAL))]
        for name, weight in weights.items():
            stack = self.stacks[name]
            lanes.append(Lane(name, env, stack.builder(), [stack.task or ""], weight))
        return lanes

    def _weigher(self) -> Weigher:
        kin = {name: component_of(stack) for name, stack in self.stacks.items()}
        sizes = self.group_size, self.groups_per_batch
        return Weigher(kin, *sizes, self.mixing.share, self.mixing.mastered)
