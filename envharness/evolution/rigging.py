"""A round's new stacks: survey the policy, rig a few tasks, and spread the designs to more."""

import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envharness.agents.spec import AgentSpec
from envharness.core.folders import STACKS
from envharness.core.protocols import Component
from envharness.core.records import Finding, Outcome
from envharness.core.seeds import derive_seed
from envharness.evolution.config import NO_DESIGNER, RANDOM, RoundSettings
from envharness.evolution.cues import added_layers
from envharness.evolution.results import Cost, Stacks
from envharness.evolution.runner import RoundRunner, cost_of
from envharness.evolution.spreading import (
    Design,
    Plays,
    aimed,
    at_random,
    diagnosed_designs,
    spread,
)
from envharness.evolution.tasks import TaskSets
from envharness.evolution.weights import ORIGINAL, Group, component_of
from envharness.experiments.tasks import TaskSet
from envharness.layers.catalog import components_for
from envharness.layers.spec import StackSpec
from envharness.layers.stack import read_stack, write_stack
from envharness.models.settings import ModelSettings
from envharness.rigger.config import RigSettings
from envharness.rigger.evidence import Evidence
from envharness.rigger.records import Proposal, stored_profile, task_results
from envharness.rigger.rig import rig
from envharness.rollouts.stages import Role, Stage
from envharness.rollouts.store import read_run
from envharness.workspace.views import stack_actions

SURVEY, RIG = "survey", "rig"


def stacks_in(home: Path) -> dict[str, StackSpec]:
    return {file.stem: read_stack(file) for file in sorted((home / STACKS).glob("*.yaml"))}


@dataclass(frozen=True)
class RoundRigger:
    sets: TaskSets
    settings: RoundSettings
    designer: str
    designer_settings: ModelSettings | None
    seed: int
    logged: Sequence[Finding] = ()
    """The causes that production's logs show."""

    @property
    def diagnoses(self) -> bool:
        return self.designer not in (RANDOM, NO_DESIGNER)

    @property
    def withheld(self) -> list[str]:
        if self.sets.reserved:  # `more_tasks` may link to any task of the split, so to those too.
            return [*self.settings.rig.withhold, "more_tasks"]
        return list(self.settings.rig.withhold)

    def components(self) -> list[Component]:
        return components_for(self.sets.training.stack.env.name, self.withheld)

    def add_stacks(
        self,
        runner: RoundRunner,
        round_: int,
        agent: AgentSpec,
        known: Collection[str],
        history: Sequence[Group],
    ) -> tuple[Stacks, dict[str, Cost]]:
        """`known` are the earlier stacks' names, and `history` the groups learnt from."""
        if self.designer == NO_DESIGNER:
            return Stacks(), {}
        home, tasks = runner.home(round_), self.sets.training.tasks
        rng, cost = random.Random(derive_seed("spread", self.seed, round_)), {}
        accepted: list[tuple[Proposal, StackSpec]] = []
        targets: list[Finding] = []
        wins: dict[str, Plays] = {}
        if self.diagnoses:
            cost[SURVEY] = self._survey(runner, round_, agent)
            env = self.sets.training.stack.env.name
            evidence = Evidence.of_baseline(read_run(home / SURVEY), env)
            surveyed = _groups_of(evidence)
            targets = list({each.mode: each for each in [*self.logged, *evidence.targets]}.values())
            wins = _wins_of(evidence)
            profile = None
            if self.settings.rig.tasks:
                cost[RIG] = self._rig(runner, round_, agent, surveyed)
                accepted = [pair for pair in _accepted_in(home / RIG) if self._allows(pair[1])]
                profile = stored_profile(home / RIG)
            proposals = [proposal for proposal, _ in accepted]
            designs = diagnosed_designs(proposals, targets, self.components(), profile)
            candidates = aimed(designs, tasks, [*history, *surveyed], rng)
        else:
            candidates = at_random(self.components(), tasks, rng)
        place, rigged = home / STACKS, [stack for _, stack in accepted]
        stage = runner.once(
            place, lambda: self._write(runner, place, rigged, candidates, wins, set(known))
        )
        added = Counter(map(component_of, stacks_in(home).values()))
        summary = Stacks(
            targets=[finding.mode for finding in targets],
            rigged=len(accepted),
            added=dict(added.most_common()),
            rejected=stage.rejected,
        )
        return summary, cost | {"gates": cost_of(stage)}

    def _survey(self, runner: RoundRunner, round_: int, agent: AgentSpec) -> Cost:
        training, survey = self.sets.training, self.settings.survey
        seed = derive_seed("survey", self.seed, round_)
        tasks = random.Random(seed).sample(training.tasks, min(survey.tasks, len(training.tasks)))
        place, chosen = runner.home(round_) / SURVEY, TaskSet(training.stack, tasks)
        return cost_of(runner.run(place, Role.TRAINING, agent, chosen, survey.rollouts, seed))

    def _rig(
        self, runner: RoundRunner, round_: int, agent: AgentSpec, surveyed: list[Group]
    ) -> Cost:
        place, settings = runner.home(round_) / RIG, self.settings.rig
        shared: dict[str, Any] = settings.values_of(RigSettings) | {"withhold": self.withheld}

        def work() -> Stage:
            with self.sets.training.stack.build() as env:
                result = rig(
                    env,
                    agent=agent,
                    designer=self.designer,
                    designer_settings=self.designer_settings,
                    start_from=place.with_name(SURVEY),
                    tasks=_worth_rigging(surveyed)[: settings.tasks],
                    max_rollouts=settings.rollouts,
                    seed=derive_seed("rig", self.seed, round_),
                    **shared,
                    **runner.arguments(place),
                )
            return result.as_stage()

        return cost_of(runner.once(place, work))

    def _allows(self, stack: StackSpec) -> bool:
        added = added_layers(stack, self.sets.training.stack)
        used = {layer.rules.use for layer in added if layer.rules}
        return used.isdisjoint(self.withheld) and not self.sets.leaks(stack)

    def _write(
        self,
        runner: RoundRunner,
        place: Path,
        rigged: Sequence[StackSpec],
        candidates: Iterator[tuple[Design, str]],
        wins: Mapping[str, Plays],
        names: set[str],
    ) -> Stage:
        count, earlier = self.settings.mix.stacks, len(names)
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)

        def keep(stack: StackSpec) -> bool:
            if stack.file_name() in names or not self._allows(stack):
                return False
            names.add(stack.file_name())
            write_stack(stack, place / f"{stack.file_name()}.yaml")
            runner.shown(place)("Passed the gates", len(names) - earlier, len(rigged) + count)
            return True

        for stack in rigged:
            keep(stack)
        rejected = spread(self.sets.training.stack, candidates, count, wins, keep)
        return Stage(rejected=dict(rejected.most_common()))


def _accepted_in(folder: Path) -> Iterator[tuple[Proposal, StackSpec]]:
    for result in sorted(task_results(folder).values(), key=lambda result: result.task):
        if result.accepted:
            proposal, stack = result.attempts[-1].proposal, read_stack(folder / str(result.stack))
            dial = {"component": proposal.component, "strength": proposal.strength}
            yield proposal, stack.model_copy(update={"rigged": (stack.rigged or {}) | dial})


def _wins_of(evidence: Evidence) -> dict[str, Plays]:
    return {
        task: [stack_actions(episode) for episode in episodes if episode.outcome is Outcome.SUCCESS]
        for task, episodes in evidence.by_task.items()
    }


def _groups_of(evidence: Evidence) -> list[Group]:
    return [
        Group(ORIGINAL, task, [episode.outcome is Outcome.SUCCESS for episode in episodes])
        for task, episodes in evidence.by_task.items()
    ]


def _worth_rigging(surveyed: Sequence[Group]) -> list[str]:
    """A task with mixed outcomes teaches as it is. The others take turns as they are common."""
    kinds = defaultdict(list)
    for group in surveyed:
        kinds[frozenset(group.outcomes)].append(group)
    places = {
        group.task: (group.is_mixed, (number + 0.5) / len(groups), not all(group.outcomes))
        for groups in kinds.values()
        for number, group in enumerate(sorted(groups, key=lambda g: derive_seed("order", g.task)))
    }
    return sorted(places, key=places.__getitem__)
