"""`envrigger verify`: replay a run on each env's official engine, and report any difference."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from envharness.agents.baselines import ReplayAgent
from envharness.core.config import Count, ProgressOption, command
from envharness.core.env import Env, base_envs
from envharness.core.errors import InputError
from envharness.core.folders import EPISODES, RUN
from envharness.core.protocols import HasAuthority
from envharness.core.records import Episode, Record
from envharness.core.registry import known_factory
from envharness.layers.spec import EnvSpec, StackSpec
from envharness.models.user import replies_from
from envharness.rollouts.compare import first_difference
from envharness.rollouts.folder import read_config, whole_lines
from envharness.rollouts.loop import play
from envharness.rollouts.store import read_run, stacks_of_run
from envharness.workspace.layer import Workspace, has_workspace
from envharness.workspace.settings import WorkspaceSpec
from envharness.workspace.views import without_workspace


class Mismatch(Record):
    episode: str
    step: int
    """0 is the reset."""
    field: str
    recorded: str
    replayed: str


class VerifyResult(Record):
    ok: bool
    episodes: int
    """How many were replayed."""
    skipped: int
    """Episodes that were errors, and damaged lines."""
    differences: list[Mismatch]
    """The first in each episode that has one."""
    engines: list[str]


class VerifyConfig(ProgressOption):
    main_fields = ("limit",)

    run: str | Path = Field(kw_only=False)
    """A run folder."""
    limit: Count | None = None
    """Replay only the first so many episodes."""


@command(VerifyConfig)
def verify(config: VerifyConfig) -> VerifyResult:
    """Replay a run on each env's official engine, and report any difference.

    An env with no separate official engine is replayed on itself, which checks its determinism.

    Returns:
        The first difference in each episode that has one.

    Examples:
        >>> import envharness as eh
        >>> played = eh.run("migration", agent="solver", tasks=2, out="runs/verified")
        >>> eh.verify(played.out).ok
        True
    """
    folder, limit = Path(config.run), config.limit
    if not RUN.is_at(folder):
        raise InputError(f"{folder} is not a run folder: it has no {RUN.manifest}.")
    total = sum(1 for _ in itertools.islice(whole_lines(folder / EPISODES), limit))
    differences, engines, replayed = [], set(), 0
    episodes = (e for e in itertools.islice(read_run(folder), limit) if not e.error)
    for env, episode in _with_stacks(episodes, folder):
        engines |= {repr(base) for base in base_envs(env)}
        agent = ReplayAgent([turn.action for turn in episode.turns])
        with replies_from(episode):
            again = play(env, agent, episode.task, episode.seed or 0)
        played, numbers = without_workspace(episode)
        if difference := first_difference(played, without_workspace(again)[0]):
            step = numbers[difference.step - 1] if difference.step else 0
            differences.append(
                Mismatch(episode=episode.id, **difference._replace(step=step)._asdict())
            )
        replayed += 1
        config.progress("Replaying", replayed, total)
    if not replayed:
        raise InputError(f"{folder} holds no finished episode to replay.")
    return VerifyResult(
        ok=not differences,
        episodes=replayed,
        skipped=total - replayed,
        differences=differences,
        engines=sorted(engines),
    )


def _with_stacks(episodes: Iterator[Episode], folder: Path) -> Iterator[tuple[Env, Episode]]:
    stacks, config = stacks_of_run(folder), read_config(folder / RUN.manifest)
    for name, group in itertools.groupby(episodes, lambda episode: episode.stack):
        if name not in stacks:
            raise InputError(
                f"{folder / RUN.manifest} does not hold the stack that was played, so it cannot be "
                "built again. Play it from a stack file, with `envrigger run --stack`."
            )
        with official(stacks[name]).build() as env:
            if max_steps := config.get("max_steps"):
                env.max_steps = max_steps
            played = _in_workspace(env, config.get("workspace"))
            yield from ((played, episode) for episode in group)


def _in_workspace(env: Env, settings: dict[str, Any] | None) -> Env:
    """Meta-actions must spend the same steps. What they answered is not compared."""
    if settings is None or has_workspace(env):
        return env
    return Workspace(
        env, **{key: settings[key] for key in WorkspaceSpec.model_fields if key != "bank"}
    )


def official(spec: StackSpec) -> StackSpec:
    """The same stack, with every part on its env's official engine."""
    return spec.with_each_env(_on_official_engine)


def _on_official_engine(env: EnvSpec) -> EnvSpec:
    factory = known_factory(env.name)
    if not isinstance(factory, HasAuthority):
        return env
    return EnvSpec.model_validate({**env.model_dump(), **factory.authority})
