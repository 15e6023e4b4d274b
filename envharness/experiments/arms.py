"""Trains and evaluates an experiment's arms. Each rig, run and induction is a stage."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from envharness.core.config import Manifest
from envharness.core.folders import BASELINE, STACKS, TRAINING
from envharness.core.progress import Progress
from envharness.core.seeds import derive_seed
from envharness.experiments.plan import Condition, EntrantPlan, HelperModel, Plan, folder_name
from envharness.experiments.protocol import Taught, Training
from envharness.experiments.results import TrainedArm
from envharness.experiments.tasks import TaskSet, refuse_links
from envharness.layers.stack import read_stack
from envharness.rigger.config import SEARCH, RigSettings
from envharness.rigger.rig import rig
from envharness.rollouts.folder import claimed
from envharness.rollouts.options import Placement
from envharness.rollouts.run import RunResult, run
from envharness.rollouts.stages import Role, Stage, StageRunner
from envharness.rollouts.store import read_run
from envharness.skills.inducing import induce
from envharness.workspace.bank.records import Method

_EPISODES_TO_LEARN_FROM = 8


@dataclass(frozen=True)
class Arms:
    plan: Plan
    runner: StageRunner
    retry_errors: bool

    def train(self, entrant: EntrantPlan, chosen: TaskSet, train: Training) -> list[TrainedArm]:
        """Rigging goes first, since it alone decides how many rollouts it needs."""
        home = self._home(entrant.name)
        with claimed(home, TRAINING, self._training_manifest(entrant, train)):
            rigged = self._rig(entrant, chosen, train)
            stacks = map(read_stack, sorted((home / "rig" / STACKS).glob("*.yaml")))
            refuse_links(stacks, chosen, self.plan.evaluations)
            runs = self._play_original(entrant, chosen, train, rigged)
            sources = {Taught.ORIGINAL: list(runs), Taught.RIGGED: [home / "rig"]}
            played = {Taught.ORIGINAL: list(runs.values()), Taught.RIGGED: [rigged]}
            banks = {a: self._induce(entrant, a, sources[a], len(chosen.tasks)) for a in sources}
            return [
                TrainedArm(
                    agent=entrant.name,
                    arm=arm,
                    tasks=len(chosen.tasks),
                    rollouts=sum(stage.episodes for stage in played[arm]),
                    errors=sum(stage.errors for stage in played[arm]),
                    accepted=rigged.made if arm is Taught.RIGGED else None,
                    skills=banks[arm].made,
                    bad_replies=banks[arm].bad_replies,
                    method=Method.MODEL if entrant.inducer.model else Method.RULES,
                    bank=str(self.bank(entrant.name, arm)),
                )
                for arm in sources
            ]

    def evaluate(self, condition: Condition, evaluation: str, seed: int) -> Path:
        """Always goes through `run`, which refuses a folder that was played in another way."""
        group = "_all" if condition.is_shared else folder_name(condition.group)
        names = group, folder_name(condition.arm), folder_name(evaluation), f"seed{seed}"
        place, bank = self.runner.folder.joinpath("evaluate", *names), condition.bank
        if condition.taught is not Taught.NONE:
            bank = self.bank(condition.teacher, condition.taught)
        label = f"{condition.group}, {condition.arm}, {evaluation}, seed {seed}"
        result = run(
            **self._arguments(self.plan.evaluations[evaluation], condition, place, label),
            **dict(condition.play),
            seed=seed,
            bank=bank,
            embedding_settings=self.plan.protocol.skills.embedding_settings,
            retry_errors=self.retry_errors,
        )
        self.runner.record(place, _stage_of(result, Role.EVALUATION))
        return place

    def bank(self, entrant: str, arm: Taught) -> Path:
        return self._home(entrant) / f"{arm}.bank"

    def _home(self, entrant: str) -> Path:
        return self.runner.folder / "train" / folder_name(entrant)

    def _training_manifest(self, entrant: EntrantPlan, train: Training) -> Manifest:
        def described(helper: HelperModel) -> Any:
            model = helper.chat_model()
            return model and {"model": model.name, **model.behaviour()}

        protocol = self.plan.protocol
        return protocol.rig.manifest(
            without=["designer_settings", "sandbox"],
            **entrant.agent.config(),
            seed=train.seed,
            rollouts_per_task=train.rollouts_per_task,
            designer=described(entrant.designer),
            inducer=described(entrant.inducer),
            embedding=protocol.skills.embedding,
        )

    def _arguments(
        self, chosen: TaskSet, player: EntrantPlan | Condition, place: Path, label: str
    ) -> dict[str, Any]:
        return {
            "env": chosen.stack.env.name,
            "options": chosen.stack.env.options,
            "tasks": chosen.tasks,
            "agent": player.agent,
            "model_settings": player.settings,
            "out": place,
            **self.runner.placement.values_of(Placement),
            "progress": self._labelled(label),
        }

    def _labelled(self, label: str) -> Progress:
        return lambda stage, done, total: self.runner.progress(f"{stage} ({label})", done, total)

    def _rig(self, entrant: EntrantPlan, chosen: TaskSet, train: Training) -> Stage:
        place, settings = self._home(entrant.name) / "rig", self.plan.protocol.rig

        def work() -> Stage:
            result = rig(
                **self._arguments(chosen, entrant, place, entrant.name),
                **settings.values_of(RigSettings),
                baseline_rollouts=settings.baseline_rollouts,
                designer=entrant.designer.model or SEARCH,
                designer_settings=entrant.designer.settings,
                min_rollouts=_EPISODES_TO_LEARN_FROM,
                max_rollouts=self.plan.trial_rollouts,
                seed=train.seed,
            )
            return result.as_stage()

        return self.runner.once(place, work)

    def _play_original(
        self, entrant: EntrantPlan, chosen: TaskSet, train: Training, rigged: Stage
    ) -> dict[Path, Stage]:
        """Exactly as many rollouts as rigging played. Its baseline counts for both arms."""
        home = self._home(entrant.name)
        baseline = [episode.error for episode in read_run(home / "rig" / BASELINE)]
        errors = sum(error is not None for error in baseline)
        runs = {home / "rig" / BASELINE: Stage(episodes=len(baseline), errors=errors)}
        each, odd = divmod(rigged.episodes - len(baseline), len(chosen.tasks))

        def play(tasks: list[str], rollouts: int, place: Path) -> Stage:
            label = f"{entrant.name}, {place.name}"
            result = run(
                **self._arguments(TaskSet(chosen.stack, tasks), entrant, place, label),
                rollouts=rollouts,
                seed=derive_seed(place.name, train.seed),
                retry_errors=True,
            )
            return _stage_of(result, Role.TRAINING)

        shares = {"original": (chosen.tasks, each), "original-odd": (chosen.tasks[:odd], 1)}
        for name, (tasks, rollouts) in shares.items():
            if tasks and rollouts:
                runs[home / name] = self.runner.once(
                    home / name, partial(play, tasks, rollouts, home / name)
                )
        return runs

    def _induce(self, entrant: EntrantPlan, arm: Taught, sources: list[Path], tasks: int) -> Stage:
        skills, bank = self.plan.protocol.skills, self.bank(entrant.name, arm)

        def work() -> Stage:
            result = induce(
                sources,
                out=bank,
                model=entrant.inducer.model,
                model_settings=entrant.inducer.settings,
                max_lessons=tasks,
                embedding=skills.embedding,
                embedding_settings=skills.embedding_settings,
                concurrency=self.runner.placement.concurrency,
                retry_errors=self.retry_errors,
                progress=self._labelled(f"{entrant.name}, {arm}"),
            )
            return result.as_stage()

        return self.runner.once(bank, work)


def _stage_of(result: RunResult, role: Role) -> Stage:
    if result.success_rate is not None:
        return result.as_stage(role)
    problem = (
        f"Every episode was an error ({result.commonest_error}). Mend that, and repeat the "
        "command with --retry-errors."
    )
    return result.as_stage(role, problem)
