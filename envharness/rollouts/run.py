"""`envrigger run`: play an agent on an env or on stacks, and store the episodes."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from envharness.agents.skills import skills_shown
from envharness.agents.spec import AgentSpec
from envharness.core.config import Config, Count, Flag, Manifest, MayChange, ProgressOption, command
from envharness.core.errors import InputError
from envharness.core.folders import RUN
from envharness.core.records import Outcome, Record, Usage
from envharness.models.chat import caveats_of
from envharness.models.options import EmbeddingOptions, ModelOptions
from envharness.rollouts.equipment import (
    asked_workspace,
    finish_learning,
    with_bank,
    with_sampling,
    with_workspace,
)
from envharness.rollouts.folder import open_for_appending
from envharness.rollouts.jobs import Job, Played, Shared
from envharness.rollouts.lineups import Lineup, line_up, stacks_to_play
from envharness.rollouts.options import (
    AgentOption,
    OptionalEnvName,
    OutputFolder,
    Placement,
    TaskOptions,
    WorkspaceOptions,
)
from envharness.rollouts.spending import Budget
from envharness.rollouts.stages import Role, Stage, StageRunner
from envharness.rollouts.store import read_run
from envharness.rollouts.tally import own_metrics, success_rate
from envharness.workspace.bank.records import Retrieval

SHOWN = "shown_skills.jsonl"
"""Its format's version is that of the manifest beside it. An episode's last line counts."""


class PlaySettings(Config):
    """How each episode is played. A protocol's `play` has the same keys."""

    heading = "Playing"

    max_steps: Count | None = None
    """The most steps in an episode. By default, the env's own limit."""
    top_k: Annotated[int, Field(ge=1, le=100)] | None = None
    """How many skills a task is given (5), or a workspace's recall returns (3)."""
    mmr_lambda: float = Field(default=0.5, ge=0, le=1)
    """How skills are chosen: 1 takes the most relevant, and less favours different ones."""


class RunConfig(
    AgentOption,
    OutputFolder,
    TaskOptions,
    PlaySettings,
    WorkspaceOptions,
    Placement,
    Budget,
    ModelOptions,
    EmbeddingOptions,
    ProgressOption,
):
    heading = "Playing"
    main_fields = ("agent", "out", "stack", "tasks", "rollouts")

    env: OptionalEnvName = Field(default=None, kw_only=False)
    """An env's name, or module:Class. In Python, also a live env or stack."""
    stack: Annotated[str | Path | None, Flag(metavar="PATH")] = None
    """Play a stack file, a folder of them, or a rig's, instead of an env."""
    rollouts: Count = 1
    """How many episodes to play of each task."""
    learn: bool = False
    """Let the workspace write to the bank. The run is then no evaluation."""
    retry_errors: Annotated[bool, MayChange] = False
    """On resuming, play the episodes that were errors again."""

    @model_validator(mode="after")
    def _has_an_env_or_a_stack(self) -> Self:
        if (self.env is None) == (self.stack is None):
            raise InputError("Name an env, such as migration, or give --stack, but not both.")
        return self


class RunResult(Record):
    episodes: int
    successes: int
    failures: int
    errors: int
    stored_before: int = 0
    """The episodes that the folder already held. They were not played again."""
    full_contexts: int = 0
    """Episodes that ended because the model's context was full. They are not errors."""
    success_rate: float | None
    """Over successes and failures. None if there are neither."""
    mean_steps: float | None
    metrics: dict[str, float] = Field(default_factory=dict)
    """The env's own figures, where its benchmark has any."""
    by_task_type: dict[str, dict[Outcome, int]]
    error_messages: dict[str, int]
    usage: Usage
    """All that was paid for, with episodes that were cut short or played again."""
    out: str
    stopped: str | None = None
    """Why it is unfinished, if a budget ran out."""
    caveats: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, runner: StageRunner, wanted: int = 0) -> Self:
        """What a runner's folder holds, of the `wanted` number of episodes."""
        tally = runner.episodes.tally
        successes, failures = tally.outcomes[Outcome.SUCCESS], tally.outcomes[Outcome.FAILURE]
        return cls(
            episodes=runner.episode_count,
            successes=successes,
            failures=failures,
            errors=tally.outcomes[Outcome.ERROR],
            full_contexts=tally.full_contexts,
            success_rate=success_rate(tally.outcomes),
            mean_steps=tally.steps / (successes + failures) if successes + failures else None,
            by_task_type=dict(sorted(tally.by_type.items())),
            error_messages=dict(tally.error_messages.most_common()),
            usage=runner.account.spent,
            out=str(runner.folder),
            stopped=runner.account.stopped if runner.episode_count < wanted else None,
        )

    @property
    def commonest_error(self) -> str | None:
        return next(iter(self.error_messages), None)

    def as_stage(self, role: Role, problem: str | None = None) -> Stage:
        """As a stage of a larger command, which a `problem` stops."""
        stopped = self.stopped or problem
        return Stage(
            usage={role: self.usage}, stopped=stopped, episodes=self.episodes, errors=self.errors
        )


@command(RunConfig)
def run(config: RunConfig) -> RunResult:
    """Play an agent on an env or on stacks, and store the episodes.

    Running it again with the same output folder resumes it.

    Returns:
        The counts of successes, failures and errors, and what the run has cost.

    Examples:
        >>> import envharness as eh
        >>> result = eh.run("migration", agent="solver", tasks=2, out="runs/solved")
        >>> result.successes, result.episodes
        (2, 2)
    """
    agent, caveats = _equipped_agent(config)
    lineups = _lineups(config, agent)
    total = config.rollouts * sum(len(lineup.tasks) for lineup in lineups)
    manifest = _manifest(config, agent, lineups)
    with (
        StageRunner.open(
            config.folder,
            RUN,
            manifest,
            placement=config,
            budget=config,
            retry_errors=config.retry_errors,
        ) as runner,
        _recording_skills(config.folder, agent) as record_skills,
    ):
        stored_before = runner.episode_count
        config.progress("Episodes", stored_before, total)
        runner.play_missing(
            _jobs(lineups, runner.share(agent), config.rollouts, config.seed),
            before_storing=record_skills,  # So that a kill leaves no episode without its line.
            after_storing=lambda _: config.progress("Episodes", runner.episode_count, total),
        )
        caveats += finish_learning(agent.workspace)
    caveats += [note for lineup in lineups for note in lineup.notes]
    metrics = (
        own_metrics(lineups[0].stack.value, read_run(config.folder)) if len(lineups) == 1 else {}
    )
    more = {"caveats": caveats, "metrics": metrics, "stored_before": stored_before}
    return RunResult.of(runner, total).model_copy(update=more)


def _equipped_agent(config: RunConfig) -> tuple[AgentSpec, list[str]]:
    """And what the user should know of it."""
    agent = AgentSpec.parse(config.agent, config.model_settings, config.agent_timeout)
    if config.rollouts > 1:
        agent = with_sampling(agent, config.folder / RUN.manifest)
    agent = with_workspace(agent, config, learn=config.learn, top_k=config.top_k)
    models = agent.hosted_models()
    config.check_prices(models)
    if config.bank is None or agent.workspace:
        return agent, caveats_of(models)
    retrieval = Retrieval(top_k=config.top_k or 5, mmr_lambda=config.mmr_lambda)
    settings = config.settings_for_embedding()
    agent, notes = with_bank(agent, config.bank, retrieval, settings, config.copies)
    assert agent.skills
    config.check_embedding_price(str(agent.skills.config["embedding"]), settings)
    return agent, [*caveats_of(models), *notes]


def _lineups(config: RunConfig, agent: AgentSpec) -> list[Lineup]:
    stacks = stacks_to_play(
        config.env, config.stack, config.split, config.options, config.tasks, config.seed
    )
    lineups = [
        line_up(name, stack, agent, config.tasks, config.seed, config.max_steps)
        for name, stack in stacks.items()
    ]
    adds_workspace = agent.workspace and (asked_workspace(config) is not None or config.learn)
    if adds_workspace and any(lineup.has_workspace_layer for lineup in lineups):
        raise InputError("The stack has a workspace layer of its own. Drop it, or --workspace.")
    return lineups


def _manifest(config: RunConfig, agent: AgentSpec, lineups: list[Lineup]) -> Manifest:
    in_the_stacks = ["env", "stack", "split", "options"]
    in_the_agent = [*WorkspaceOptions.model_fields, "learn", "top_k", "mmr_lambda"]
    return config.manifest(
        without=[*in_the_stacks, *in_the_agent],
        stacks={lineup.stack.value.name: lineup.description for lineup in lineups},
        **agent.config(),
        # Mending what broke an episode often means editing the agent.
        **({} if config.retry_errors else agent.code()),
    )


def _jobs(
    lineups: list[Lineup], agent: Shared[AgentSpec], rollouts: int, seed: int
) -> Iterator[Job]:
    for lineup in lineups:
        for task in lineup.tasks:
            for number in range(rollouts):
                yield Job.rollout(lineup.stack, agent, task, number, seed)


@contextlib.contextmanager
def _recording_skills(folder: Path, agent: AgentSpec) -> Iterator[Callable[[Played], None]]:
    """Gives a function that writes down which skills an episode was shown."""
    if (retriever := agent.skills) is None:
        yield lambda played: None
        return
    with open_for_appending(folder / SHOWN) as file:

        def record(played: Played) -> None:
            shown = skills_shown(played.episode(), retriever) if agent.reads_skills else []
            skills = [
                {"part": part, "id": skill.id, "title": skill.title}
                for part, group in enumerate(shown, 1)
                for skill in group
            ]
            file.write(json.dumps({"episode": played.id, "shown": skills}).encode() + b"\n")
            file.flush()

        yield record
