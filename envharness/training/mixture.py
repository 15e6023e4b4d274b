"""What a policy trains on: an env and stacks, each with a weight, and the draws from them."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from envharness.agents.spec import AgentSpec
from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.core.records import Action, Episode
from envharness.core.seeds import derive_seed
from envharness.rollouts.lineups import line_up, stacks_to_play

Stacks = Sequence[str | Path] | Mapping[str, float] | Mapping[Path, float]
"""Files, folders or rigs. Each weighs 1, as the env does, unless it is mapped to its weight."""


class Guide(NamedTuple):
    """Actions for the policy to copy. An episode plays them in its place, and stops there."""

    actions: tuple[Action, ...]
    untaught: int = 0
    """So many of the first only lead up to the lesson."""
    teaches: Literal["way round", "check", "task", "thrift"] = "way round"
    """The way past a setback, a look before a retry, a type of task, or fewer meta-actions."""
    seed: int | None = None
    """The env's seed, if it is not the group's."""


@dataclass(frozen=True)
class Lane:
    """A stack, its tasks, and its share of the draws."""

    name: str
    env: str
    build: Callable[[], Env]
    tasks: Sequence[str]
    weight: float
    seed: int | None = None
    """The env's seed, if the stack holds for only one."""
    guides_for: Callable[[Sequence[Episode]], list[Guide]] | None = None
    """Given the first episodes of a group, if any of them was lost."""


@dataclass(frozen=True)
class MixturePart:
    """The env, or one of the paths in `Stacks`. A folder has a lane for each of its stacks."""

    arguments: dict[str, Any]
    """For `run`."""
    weight: float
    lanes: list[Lane]
    description: dict[str, Any]
    notes: list[str]
    """They name the tasks that its envs left out."""


def mixture_of(
    env: str | Env | None,
    stacks: Stacks,
    split: str | None,
    options: Mapping[str, Any] | None,
    tasks: int | Sequence[str] | None,
    seed: int,
    agent: AgentSpec,
) -> list[MixturePart]:
    """`split`, `options` and `tasks` are the env's. A stack file says its own."""
    if env is None and (split or options or tasks):
        raise InputError("--split, --option and --tasks go with an env's name. Name one.")
    named = [stacks] if isinstance(stacks, str | Path) else stacks
    weights: Mapping[Any, float] = (
        named if isinstance(named, Mapping) else dict.fromkeys(named, 1.0)
    )
    if bad := [name for name, weight in weights.items() if not 0 < weight < math.inf]:
        raise InputError(f"The weight of {bad[0]} must be a number above 0.")
    wanted: list[tuple[dict[str, Any], float]] = [({"stack": s}, w) for s, w in weights.items()]
    if env is not None:
        wanted.insert(0, ({"env": env, "split": split, "options": options, "tasks": tasks}, 1.0))
    return [_part(arguments, weight, seed, agent) for arguments, weight in wanted]


def _part(arguments: dict[str, Any], weight: float, seed: int, agent: AgentSpec) -> MixturePart:
    env, stack, split, options, tasks = map(
        arguments.get, ("env", "stack", "split", "options", "tasks")
    )
    lineups = [
        line_up(name, source, agent, tasks, seed, None)
        for name, source in stacks_to_play(env, stack, split, options, tasks, seed).items()
    ]
    if any(lineup.has_workspace_layer for lineup in lineups):
        raise InputError("In training the recipe gives the workspace. Drop the stack's own layer.")
    stacks = [lineup.stack.value for lineup in lineups]
    lanes = [
        Lane(each.name, each.env, each.build, lineup.tasks, weight / len(lineups))
        for each, lineup in zip(stacks, lineups, strict=True)
    ]
    described = {
        "stacks": [lineup.description for lineup in lineups],
        "tasks": tasks,
        "weight": weight,
    }
    notes = [note for lineup in lineups for note in lineup.notes]
    return MixturePart(arguments, weight, lanes, described, notes)


def held_out_caveats(parts: Sequence[MixturePart]) -> list[str]:
    stacks = [stack for part in parts for stack in part.description["stacks"]]
    splits = [stack.get("env", {}).get("split") for stack in stacks]
    return [*split_caveats(splits), *(note for part in parts for note in part.notes)]


def split_caveats(trained_on: Sequence[object]) -> list[str]:
    return [
        f"It trained on the split {split}, so results on that split are no evaluation."
        for split in sorted(set(map(str, trained_on)))
        if split.startswith(("val", "test", "eval", "dev"))
    ]


@dataclass(frozen=True)
class Draw:
    """An episode to play. Those of one group share their task and its seed."""

    group: int
    lane: Lane
    task: str
    seed: int
    agent_seed: int
    guide: Guide | None = None

    def guided_by(self, guide: Guide) -> "Draw":
        return replace(self, guide=guide, seed=self.seed if guide.seed is None else guide.seed)


def draws_for(lanes: Sequence[Lane], groups: int, size: int, seed: int, update: int) -> list[Draw]:
    """They depend on nothing but the arguments, so a resumed run draws the same."""
    rng, draws = random.Random(derive_seed("update", seed, update)), []
    for group, lane in enumerate(rng.choices(lanes, [lane.weight for lane in lanes], k=groups)):
        task, env_seed = rng.choice(lane.tasks), rng.getrandbits(31)
        env_seed = env_seed if lane.seed is None else lane.seed
        draws += [Draw(group, lane, task, env_seed, rng.getrandbits(62)) for _ in range(size)]
    return draws
