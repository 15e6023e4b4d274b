"""A rig's options, with what they name looked up and checked, before anything is played."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envharness.agents.spec import AgentSpec
from envharness.core.config import Manifest
from envharness.core.errors import InputError
from envharness.core.folders import BASELINE, RIG
from envharness.core.protocols import Component
from envharness.diagnosis.by_model.modes import Mode, chosen_modes
from envharness.diagnosis.by_model.options import ModeOptions
from envharness.layers.catalog import components_for
from envharness.layers.rules import Rules
from envharness.layers.spec import StackSpec
from envharness.models.chat import ChatModel
from envharness.rigger.config import NO_REVIEWER, SEARCH, USUAL_BASELINE, RigConfig
from envharness.rigger.mirror.components import components_from
from envharness.rigger.objectives import Objective, SuccessBand, choose_objective
from envharness.rigger.records import Brief
from envharness.rollouts.equipment import with_sampling, with_workspace
from envharness.rollouts.folder import read_config
from envharness.rollouts.lineups import base_stack
from envharness.rollouts.options import WorkspaceOptions

_ATTEMPTS_OF_SEARCH, _ATTEMPTS_OF_A_MODEL = 12, 5
_FULL_TESTS = 3
_EPISODES_FOR_A_DIAGNOSIS = 800
_PROBE_ROLLOUTS = 300


@dataclass(frozen=True)
class RigPlan:
    config: RigConfig
    base: StackSpec
    agent: AgentSpec
    designer: ChatModel | None
    """None: `search`."""
    objective: Objective
    modes: list[Mode]
    reader: ChatModel | None
    """The model that says which episodes show `modes`."""
    reviewer: ChatModel | None
    components: list[Component]

    @property
    def predicts(self) -> bool:
        return type(self.objective) is SuccessBand and self.config.sure < 1

    def baseline_rollouts(self, tasks: int) -> int:
        """With many tasks, a few of each are enough for the diagnosis."""
        manifest = self.config.folder / RIG.manifest
        begun = read_config(manifest).get("baseline_rollouts") if manifest.is_file() else None
        usual = min(USUAL_BASELINE, max(2, _EPISODES_FOR_A_DIAGNOSIS // tasks))
        return self.config.baseline_rollouts or begun or usual

    def probe_budget(self, tasks: int) -> int:
        """It comes out of a limit that the user has set."""
        limit = self.config.max_rollouts
        return min(_PROBE_ROLLOUTS, limit * tasks // 3) if limit else _PROBE_ROLLOUTS

    def allowance(self, brief: Brief, tasks: int) -> int:
        """The most episodes to play of one task, after the baseline."""
        if not self.config.max_rollouts:  # One test more, for the plain task and the controls.
            return self.max_rollouts + self.objective.most_rollouts()
        return self.max_rollouts - math.ceil(brief.profile.rollouts / tasks if brief.profile else 0)

    @property
    def max_attempts(self) -> int:
        usual = _ATTEMPTS_OF_A_MODEL if self.designer else _ATTEMPTS_OF_SEARCH
        return self.config.max_attempts or usual

    @property
    def max_rollouts(self) -> int:
        return self.config.max_rollouts or _FULL_TESTS * self.objective.most_rollouts()

    def hosted_models(self) -> list[ChatModel]:
        others = (model for model in (self.designer, self.reader, self.reviewer) if model)
        return [*self.agent.hosted_models(), *others]

    def manifest(self, tasks: list[str]) -> Manifest:
        config, model = self.config, self.designer
        in_the_base = ["env", "split", "options"]
        in_the_objective = ["band", "length"]
        stored_under_other_names: dict[str, Any] = {
            "from": config.start_from and str(Path(config.start_from).resolve())
        }
        if config.withhold:
            stored_under_other_names["withheld"] = sorted(set(config.withhold))
        if self.reader:
            stored_under_other_names["reading"] = {
                **config.model_dump(include={"model", "sample", "model_tokens"}),
                "modes": [mode.model_dump() for mode in self.modes],
            }
        return config.manifest(
            # Rules behave alike in either sandbox, so a resume may change it.
            without=[
                *in_the_base,
                *in_the_objective,
                *WorkspaceOptions.model_fields,
                *ModeOptions.model_fields,
                "start_from",
                "withhold",
                "sandbox",
            ],
            base=self.base.data(),
            **self.agent.config(),
            **self.agent.code(),
            designer=model.behaviour() | {"model": model.name} if model else SEARCH,
            objective=str(self.objective),
            tasks=tasks,
            baseline_rollouts=self.baseline_rollouts(len(tasks)),
            max_attempts=self.max_attempts,
            max_rollouts=self.max_rollouts,
            **stored_under_other_names,
        )


def make_plan(config: RigConfig) -> RigPlan:
    base = base_stack(config.env, config.split, config.options)
    components = components_for(base.env.name, config.withhold)
    agent = with_workspace(
        AgentSpec.parse(config.agent, config.model_settings, config.agent_timeout), config
    )
    agent = with_sampling(agent, config.folder / RIG.manifest)
    if config.bank and not agent.workspace:
        raise InputError("In a rig, --bank is a workspace's Experience. Add --workspace inline.")
    designer = None
    if config.designer != SEARCH:
        designer = ChatModel(config.designer, config.settings_for_designer())
    objective = choose_objective(config.band, config.length, config.objective)
    reader = ChatModel(config.model, config.settings_for_designer()) if config.model else None
    if config.start_from and not config.dry_run:
        components = [*components_from(logs_at(Path(config.start_from)), config, base), *components]
    reviewer = None if config.reviewer == NO_REVIEWER else designer
    if config.reviewer not in (None, NO_REVIEWER):
        reviewer = ChatModel(config.reviewer or "", config.settings_for_designer())
    modes = chosen_modes(config.modes)
    plan = RigPlan(config, base, agent, designer, objective, modes, reader, reviewer, components)
    if plan.max_rollouts < objective.batch:
        raise InputError(
            f"--max-rollouts must be at least {objective.batch}, a candidate's first batch."
        )
    return plan


def logs_at(source: Path) -> Path:
    """Of another rig, its baseline."""
    return source / BASELINE if RIG.is_at(source) and (source / BASELINE).is_dir() else source


def check_sandbox(base: StackSpec, sandbox: str) -> None:
    """Before a design is paid for that could not be run."""
    with base.build() as env:
        Rules.from_source(env, "class Nothing(Rules): ...", sandbox).close()
