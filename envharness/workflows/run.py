"""`envrigger run`: play an agent on an env or on stacks, and store the episodes."""

import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from envharness.agents.spec import AgentClass, AgentSpec
from envharness.bank.records import Retrieval
from envharness.core.adapter import as_env
from envharness.core.env import Env
from envharness.core.errors import InputError, RulesError
from envharness.core.progress import Progress, no_progress
from envharness.core.records import Outcome, Record, Usage
from envharness.core.registry import env_name
from envharness.layers.link import base_envs
from envharness.layers.recipe import Recipe
from envharness.layers.spec import StackSpec
from envharness.layers.stack import read_stacks, spec_of
from envharness.models.settings import ModelSettings
from envharness.rollouts.executor import Executor
from envharness.rollouts.jobs import Job, Parcel, World
from envharness.rollouts.sampling import choose_tasks
from envharness.rollouts.store import RunStore
from envharness.rollouts.tally import Budget, Tally, success_rate
from envharness.workflows.arguments import at_least_one, named_env, with_options
from envharness.workflows.run_skills import recording_skills, with_bank


class RunResult(Record):
    episodes: int
    successes: int
    failures: int
    errors: int
    success_rate: float | None
    """Over successes and failures. None if there are neither."""
    mean_steps: float | None
    by_task_type: dict[str, dict[Outcome, int]]
    error_messages: dict[str, int]
    usage: Usage
    out: str
    stopped: str | None = None
    """Why it is unfinished, if a budget ran out."""
    caveats: list[str] = Field(default_factory=list)

    @staticmethod
    def of(tally: Tally, out: Path, stopped: str | None = None) -> "RunResult":
        successes, failures = tally.outcomes[Outcome.SUCCESS], tally.outcomes[Outcome.FAILURE]
        return RunResult(
            episodes=tally.outcomes.total(),
            successes=successes,
            failures=failures,
            errors=tally.outcomes[Outcome.ERROR],
            success_rate=success_rate(tally.outcomes),
            mean_steps=tally.steps / (successes + failures) if successes + failures else None,
            by_task_type=dict(sorted(tally.by_type.items())),
            error_messages=dict(tally.error_messages.most_common()),
            usage=tally.usage,
            out=str(out),
            stopped=stopped,
        )


@dataclass(frozen=True)
class _Lineup:
    """A stack, its tasks, and how `run.json` describes it."""

    world: Parcel[World]
    tasks: list[str]
    description: dict[str, Any]


def run(
    env: str | Env | None = None,
    *,
    agent: str | AgentClass,
    out: str | Path,
    stack: str | Path | None = None,
    split: str | None = None,
    options: Mapping[str, Any] | None = None,
    tasks: int | Sequence[str] | None = None,
    rollouts: int = 1,
    seed: int = 0,
    max_steps: int | None = None,
    bank: str | Path | None = None,
    top_k: int = 5,
    mmr_lambda: float = 0.5,
    workers: int = 1,
    concurrency: int = 1,
    model_settings: ModelSettings | None = None,
    embedding_settings: ModelSettings | None = None,
    max_cost: float | None = None,
    max_tokens: int | None = None,
    retry_errors: bool = False,
    progress: Progress = no_progress,
) -> RunResult:
    """Play `rollouts` episodes of each task into the folder `out`. The same call resumes it.

    Give `env` (a name, or a live stack, which is built anew from its arguments) or `stack` (a file
    or a folder). `tasks` is the size of a sample, or a list of ids. At the start of each task, the
    agent is shown the `top_k` skills of `bank` that suit its goal.
    """
    if (env is None) == (stack is None):
        raise InputError("Name an env, such as migration, or give --stack, but not both.")
    at_least_one(rollouts=rollouts, max_steps=max_steps)
    budget = Budget(max_cost, max_tokens)
    executor = Executor(workers, concurrency)
    player = AgentSpec.parse(agent, model_settings)
    caveats: list[str] = []
    if bank is not None:
        retrieval = Retrieval(top_k=top_k, mmr_lambda=mmr_lambda)
        player, caveats = with_bank(player, bank, retrieval, embedding_settings, workers)
    lineups = [
        _line_up(name, source, player, tasks, seed, max_steps)
        for name, source in _sources(env, stack, split, options, tasks, seed).items()
    ]
    config = {
        "stacks": {lineup.world.value.stack: lineup.description for lineup in lineups},
        **player.config(),
        "tasks": tasks,
        "rollouts": rollouts,
        "seed": seed,
        "max_steps": max_steps,
    }
    total = rollouts * sum(len(lineup.tasks) for lineup in lineups)
    jobs = _jobs(lineups, Parcel(player.shared_by(workers)), rollouts, seed)
    with (
        executor,
        RunStore.open(Path(out), config, retry_errors=retry_errors) as store,
        recording_skills(Path(out), player) as record_skills,
    ):
        unplayed = (job for job in jobs if not store.had(job.id))
        affordable = itertools.takewhile(
            lambda _: not budget.exhausted_by(store.tally.usage), unplayed
        )
        progress("Episodes", store.tally.outcomes.total(), total)
        for played in executor.play(affordable):
            record_skills(played)
            store.append(played)
            progress("Episodes", store.tally.outcomes.total(), total)
    is_finished = store.tally.outcomes.total() >= total
    stopped = None if is_finished else budget.exhausted_by(store.tally.usage)
    return RunResult.of(store.tally, Path(out), stopped).model_copy(update={"caveats": caveats})


def _sources(
    env: str | Env | None,
    stack: str | Path | None,
    split: str | None,
    options: Mapping[str, Any] | None,
    tasks: int | Sequence[str] | None,
    seed: int,
) -> Mapping[str, StackSpec | Env]:
    if isinstance(env, str):
        return {"": named_env(env, split, options)}
    if stack is None:
        if split or options:
            raise InputError("`split` and `options` go with an env's name, not with a live env.")
        return {"": as_env(env)}
    specs = read_stacks(Path(stack))
    if isinstance(tasks, int) and all(spec.task for spec in specs.values()):
        at_least_one(tasks=tasks)
        chosen = random.Random(seed).sample(sorted(specs), min(tasks, len(specs)))
        specs = {name: specs[name] for name in sorted(chosen)}
    return {name: with_options(spec, split, options) for name, spec in specs.items()}


def _line_up(
    name: str,
    source: StackSpec | Env,
    agent: AgentSpec,
    tasks: int | Sequence[str] | None,
    seed: int,
    max_steps: int | None,
) -> _Lineup:
    if isinstance(source, Env):
        build, pinned = Recipe.of(source).build, None if tasks else source._task_id
        base, description = env_name(base_envs(source)[0]), _described(source)
    else:
        build, pinned = source.builder(), source.task
        base, description = source.env.name, source.bare().data()
    try:
        with build() as built:
            agent.check(built)
            chosen = choose_tasks(built, [pinned] if pinned else tasks, seed)
    except (InputError, RulesError) as error:
        raise InputError(f"In the stack {name}: {error}" if name else str(error)) from None
    if pinned and tasks is not None and not isinstance(tasks, int) and pinned not in tasks:
        chosen = []
    return _Lineup(Parcel(World(build, base, name, max_steps)), chosen, description)


def _described(env: Env) -> dict[str, Any]:
    try:
        return spec_of(env).data()
    except InputError:
        return {"repr": re.sub(r" at 0x[0-9a-fA-F]+", "", repr(env))}


def _jobs(
    lineups: list[_Lineup], agent: Parcel[AgentSpec], rollouts: int, seed: int
) -> Iterator[Job]:
    for lineup in lineups:
        for task in lineup.tasks:
            for number in range(rollouts):
                yield Job.rollout(lineup.world, agent, task, number, seed)
