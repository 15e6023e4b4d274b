"""The stacks that a policy trains on, and draws from them by weight."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envharness.core.env import Env
from envharness.core.seeds import derive_seed


@dataclass(frozen=True)
class Lane:
    """A stack, its tasks, and its share of the draws."""

    name: str
    env: str
    build: Callable[[], Env]
    tasks: Sequence[str]
    weight: float


@dataclass(frozen=True)
class Draw:
    """An episode to play. Those of one group share a world, and differ in `agent_seed`."""

    group: int
    lane: Lane
    task: str
    seed: int
    agent_seed: int


def draws_for(lanes: Sequence[Lane], groups: int, size: int, seed: int, update: int) -> list[Draw]:
    """They depend on nothing but the arguments, so a resumed run draws the same."""
    rng, draws = random.Random(derive_seed("update", seed, update)), []
    for group, lane in enumerate(rng.choices(lanes, [lane.weight for lane in lanes], k=groups)):
        task, world = rng.choice(lane.tasks), rng.getrandbits(31)
        draws += [Draw(group, lane, task, world, rng.getrandbits(62)) for _ in range(size)]
    return draws
