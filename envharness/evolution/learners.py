"""The two things that `evolve` can train: a model's weights, or a bank of skills."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from envharness.agents.card import FINAL
from envharness.agents.spec import LOCAL, AgentKind, AgentSpec, local_spec
from envharness.core.errors import InputError
from envharness.core.records import Action, Episode, Outcome, Usage
from envharness.evolution.config import SkillLearning
from envharness.evolution.mix import Mix
from envharness.evolution.results import Cost
from envharness.evolution.runner import PlayJobs, RoundRunner, cost_of, shared_stack
from envharness.evolution.weights import Group
from envharness.models.chat import ChatModel
from envharness.models.settings import ModelSettings
from envharness.rollouts.equipment import cannot_read_skills, check_hosted_embedding, with_bank
from envharness.rollouts.jobs import Job, Shared
from envharness.rollouts.options import Placement
from envharness.rollouts.stages import Role, Stage
from envharness.rollouts.store import read_run
from envharness.skills.inducing import induce
from envharness.training.commands import need_trainer
from envharness.training.first_version import VERSION_KEY
from envharness.training.metrics import Update, read_updates
from envharness.training.mixture import Draw, draws_for
from envharness.training.recipe import as_begun, recipe_for
from envharness.workspace.bank import database, upkeep
from envharness.workspace.bank.records import Retrieval
from envharness.workspace.settings import WorkspaceSettings

TRAINING, PRACTICE, SKILLS = "training", "practice", "skills.bank"
_REPLACE_AFTER, _THRIFT = "grpo.replace_after", "grpo.thrift"
Batches = list[list[Group]]


class Learner(Protocol):
    group_size: int
    groups_per_batch: int
    max_steps: int | None
    inducer: ChatModel | None
    workspace: WorkspaceSettings | None

    def config(self) -> dict[str, Any]:
        """What must be the same to resume."""

    def agent(self, runner: RoundRunner, round_: int, *, explores: bool) -> AgentSpec:
        """The policy at the end of a round: as it plays in training, or as it is evaluated."""

    def batches(self, runner: RoundRunner, round_: int) -> Batches:
        """All that it has learnt from, up to the end of that round at least."""

    def learn(self, runner: RoundRunner, round_: int, batches: range, mix: Mix) -> Cost: ...


class WeightLearner:
    """One GRPO run through all the rounds, so it keeps its optimiser and its reference model."""

    inducer: ChatModel | None = None

    def __init__(
        self,
        agent: AgentSpec,
        recipe: str | Path | None,
        settings: Mapping[str, Any],
        seed: int,
        manifest: Path,
        *,
        replaces_groups: bool,
    ) -> None:
        if agent.kind is not AgentKind.LOCAL:
            raise InputError(f"Only an {LOCAL}PATH agent has weights to train. Use --learn skills.")
        need_trainer()
        self._start, self._seed = agent, seed
        plan = recipe_for(agent.name, recipe, settings)
        plan, self._fixed = as_begun(plan, settings, "grpo", manifest, section="recipe")
        self._recipe, self._changes = plan, dict[str, Any]()
        if replaces_groups and not plan.grpo.replace_after and _REPLACE_AFTER not in settings:
            self._changes["replace_after"] = max(2, plan.grpo.group // 2)
        # Thrift's replays would overrun the budget.
        if not any(key.startswith(_THRIFT) for key in settings):
            self._changes["thrift"] = None
        self.group_size, self.groups_per_batch = plan.grpo.group, plan.grpo.tasks_per_update
        self.max_steps = plan.max_steps
        self.workspace = (
            WorkspaceSettings(**plan.workspace.data()) if plan.workspace.verbs else None
        )
        self.live_at_once = plan.grpo.generation_batch

    def config(self) -> dict[str, Any]:
        return {"recipe": self._fixed, "temperature": self._start.settings.temperature}

    def agent(self, runner: RoundRunner, round_: int, *, explores: bool) -> AgentSpec:
        plan, settings = self._recipe, self._start.settings
        if explores:
            settings = settings.model_copy(update={"temperature": plan.grpo.temperature})
        elif VERSION_KEY not in self._fixed:  # Its first rounds were greedy, at any rollouts.
            settings = settings.model_copy(update={"temperature": settings.temperature or 0.0})
        if round_:
            return local_spec(f"{LOCAL}{(runner.home(round_) / FINAL).resolve()}", settings)
        bank = Path(plan.workspace.bank) if plan.workspace.bank else None
        return local_spec(f"{LOCAL}{plan.model}", settings, plan.card(bank))

    def batches(self, runner: RoundRunner, round_: int) -> Batches:
        return [list(_groups_of([update])) for update in read_updates(runner.folder / TRAINING)]

    def learn(self, runner: RoundRunner, round_: int, batches: range, mix: Mix) -> Cost:
        from envharness.agents.local import unload
        from envharness.training.checkpoints import save_final
        from envharness.training.grpo import GrpoRun
        from envharness.training.plots import plot_training

        out, place = (runner.folder / TRAINING).resolve(), runner.home(round_) / FINAL
        # Each stack has the step limit already, and a Link's is that of its parts together.
        grpo = self._recipe.grpo.model_copy(update=self._changes)
        recipe = self._recipe.model_copy(update={"max_steps": None, "grpo": grpo})

        def work() -> Stage:
            unload()
            out.mkdir(exist_ok=True)
            GrpoRun(recipe, out, self._seed, cluster=runner.executor.cluster).train(
                lambda updates: mix.lanes(_groups_of(updates)),
                batches,
                runner.shown(place),
            )
            save_final(out, self._recipe, place.resolve())
            plot_training(updates := read_updates(out), out)
            return _stage_of(updates[batches.start :])

        return cost_of(runner.once(place, work))


def _groups_of(updates: Iterable[Update]) -> Iterator[Group]:
    for update in updates:
        for _, members in itertools.groupby(update.episodes, key=lambda tick: tick.group):
            first, *_ = ticks = list(members)
            outcomes = [tick.success for tick in ticks]
            only_win = [Action(text=text) for tick in ticks for text in tick.only_win]
            yield Group.on_lane(
                first.stack, first.task, outcomes, seed=first.seed, only_win=only_win
            )


def _stage_of(updates: Sequence[Update]) -> Stage:
    ticks = [tick for update in updates for tick in update.episodes]
    errors = sum(sum(update.errors.values()) for update in updates)
    usage = Usage(
        input_tokens=sum(tick.prompt_tokens for tick in ticks),
        output_tokens=sum(tick.tokens for tick in ticks),
    )
    seconds = sum(update.seconds for update in updates)
    episodes = len(ticks) + errors + sum(update.guided for update in updates)
    return Stage(usage={Role.TRAINING: usage}, episodes=episodes, errors=errors, seconds=seconds)


class SkillLearner:
    """Plays the mix, and adds what those episodes teach to a copy of the last round's bank."""

    max_steps: int | None = None
    workspace: WorkspaceSettings | None = None

    def __init__(
        self,
        agent: AgentSpec,
        settings: SkillLearning,
        model_settings: ModelSettings,
        embedding_settings: ModelSettings,
        placement: Placement,
        seed: int,
    ) -> None:
        if not agent.reads_skills:
            raise InputError(cannot_read_skills(agent.name))
        self._start, self._settings, self._seed = agent, settings, seed
        self._model_settings, self._embedding_settings = model_settings, embedding_settings
        self.group_size, self.groups_per_batch = settings.group, settings.tasks_per_batch
        own = agent.name if agent.kind is AgentKind.MODEL else None
        name = None if settings.inducer == "rules" else settings.inducer or own
        self.inducer = ChatModel(name, model_settings) if name else None
        if upkeep.is_hosted(settings.embedding):
            check_hosted_embedding(placement.copies)
        upkeep.check_loads(settings.embedding, embedding_settings)

    def config(self) -> dict[str, Any]:
        return {**self._start.config(), "skills": self._settings.model_dump()}

    def agent(self, runner: RoundRunner, round_: int, *, explores: bool) -> AgentSpec:
        if not round_:
            return self._start
        bank, retrieval = runner.home(round_) / SKILLS, Retrieval(top_k=self._settings.top_k)
        copies = runner.placement.copies
        return with_bank(self._start, bank, retrieval, self._embedding_settings, copies)[0]

    def batches(self, runner: RoundRunner, round_: int) -> Batches:
        runs = [runner.home(number) / PRACTICE for number in range(1, round_ + 1)]
        return _batches_of(episode for folder in runs for episode in read_run(folder))

    def learn(self, runner: RoundRunner, round_: int, batches: range, mix: Mix) -> Cost:
        home, size = runner.home(round_), self.group_size

        def practise(play: PlayJobs) -> None:
            groups = [group for batch in self.batches(runner, round_ - 1) for group in batch]
            for number in batches:
                lanes = mix.lanes(groups)
                draws = draws_for(lanes, self.groups_per_batch, size, self._seed, number)
                episodes = play(lambda agent: _jobs(draws, number, agent))  # noqa: B023
                groups += [group for batch in _batches_of(episodes) for group in batch]

        player = self.agent(runner, round_ - 1, explores=True)
        total = len(batches) * self.groups_per_batch * size
        played = runner.run_jobs(home / PRACTICE, Role.TRAINING, player, total, practise)
        return cost_of(played, runner.once(home / SKILLS, lambda: self._induce(runner, round_)))

    def _induce(self, runner: RoundRunner, round_: int) -> Stage:
        bank = runner.home(round_) / SKILLS
        if round_ > 1 and not bank.exists():
            database.copy(runner.home(round_ - 1) / SKILLS, partial := bank.with_suffix(".partial"))
            partial.replace(bank)
        result = induce(
            bank.with_name(PRACTICE),
            out=bank,
            model=self.inducer.name if self.inducer else None,
            model_settings=self._model_settings,
            max_lessons=self._settings.max_lessons,
            embedding=self._settings.embedding,
            embedding_settings=self._embedding_settings,
            concurrency=runner.placement.concurrency,
            retry_errors=bool(runner.stage(bank).stopped),
            progress=runner.shown(bank),
        )
        stopped = result.stopped and result.stopped.replace("--retry-errors", "the same command")
        if stopped and result.bad_replies == sum(result.lessons.values()):
            stopped += (
                " If that keeps happening, start in a new folder with --set skills.inducer=rules, "
                "or with a stronger model as the inducer."
            )
        # A bank counts all its embeddings, with those of the bank that it was copied from.
        copied = Usage()
        for number in range(1, round_):
            earlier = runner.stage(runner.home(number) / SKILLS)
            copied += earlier.usage.get(Role.EMBEDDING, Usage())
        usage = {Role.INDUCER: result.usage, Role.EMBEDDING: result.embedding_usage - copied}
        return Stage(usage=usage, stopped=stopped, made=result.added)


def _jobs(draws: Sequence[Draw], batch: int, agent: Shared[AgentSpec]) -> Iterator[Job]:
    for group, alike in itertools.groupby(draws, key=lambda draw: draw.group):
        first, *_ = members = list(alike)
        stack = shared_stack(first.lane.name, first.lane.env, first.lane.build)
        for number, draw in enumerate(members):
            name = f"{draw.task}#{batch}.{group}.{number}"
            yield Job(name, stack, agent, draw.task, draw.seed, draw.agent_seed)


def _batches_of(episodes: Iterable[Episode]) -> Batches:
    found: dict[int, dict[int, list[Episode]]] = {}
    for episode in sorted(episodes, key=_numbers_of):
        batch, group, _ = _numbers_of(episode)
        groups = found.setdefault(batch, {})
        if episode.outcome is not Outcome.ERROR:
            groups.setdefault(group, []).append(episode)
    return [list(map(_group_of, groups.values())) for groups in found.values()]


def _numbers_of(episode: Episode) -> list[int]:
    """An episode's id ends with the numbers of its batch, its group and itself."""
    return [*map(int, episode.id.rpartition("#")[2].split("."))]


def _group_of(episodes: Sequence[Episode]) -> Group:
    first, outcomes = episodes[0], [episode.outcome is Outcome.SUCCESS for episode in episodes]
    turns = episodes[outcomes.index(True)].turns if sum(outcomes) == 1 else []
    only_win = [turn.action for turn in turns]
    return Group.on_lane(first.stack, first.task, outcomes, seed=first.seed or 0, only_win=only_win)
