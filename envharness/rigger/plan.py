"""A rig's options, with what they name looked up and checked, before anything is played."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envharness.agents.spec import AgentSpec
from envharness.core.config import Manifest
from envharness.core.errors import InputError
from envharness.core.folders import RIG
from envharness.diagnosis.by_model.modes import Mode, chosen_modes
from envharness.diagnosis.by_model.options import ModeOptions
from envharness.layers.catalog import components_for
from envharness.layers.rules import Rules
from envharness.layers.spec import StackSpec
from envharness.models.chat import ChatModel
from envharness.rigger.config import SEARCH, RigConfig
from envharness.rigger.objectives import Objective, choose_objective
from envharness.rollouts.equipment import with_sampling, with_workspace
from envharness.rollouts.lineups import base_stack
from envharness.rollouts.options import WorkspaceOptions

_ATTEMPTS_OF_SEARCH, _ATTEMPTS_OF_A_MODEL = 12, 5
_FULL_TESTS = 3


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

    @property
    def max_attempts(self) -> int:
        usual = _ATTEMPTS_OF_A_MODEL if self.designer else _ATTEMPTS_OF_SEARCH
        return self.config.max_attempts or usual

    @property
    def max_rollouts(self) -> int:
        return self.config.max_rollouts or _FULL_TESTS * self.objective.most_rollouts()

    def hosted_models(self) -> list[ChatModel]:
        others = (model for model in (self.designer, self.reader) if model)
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
            max_attempts=self.max_attempts,
            max_rollouts=self.max_rollouts,
            **stored_under_other_names,
        )


def make_plan(config: RigConfig) -> RigPlan:
    base = base_stack(config.env, config.split, config.options)
    components_for(base.env.name, config.withhold)  # Refuses a misspelt name.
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
    plan = RigPlan(config, base, agent, designer, objective, chosen_modes(config.modes), reader)
    if plan.max_rollouts < objective.batch:
        raise InputError(
            f"--max-rollouts must be at least {objective.batch}, a candidate's first batch."
        )
    return plan


def check_sandbox(base: StackSpec, sandbox: str) -> None:
    """Before a design is paid for that could not be run."""
    with base.build() as env:
        Rules.from_source(env, "class Nothing(Rules): ...", sandbox).close()
