"""The options of `evolve`, and how a round's episodes are shared out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from envharness.agents.spec import AgentName
from envharness.core.config import Flag, MayChange, OneOrMore, Paths, ProgressOption, Unchecked
from envharness.core.documents import validated, with_dotted
from envharness.core.errors import InputError
from envharness.core.records import Record
from envharness.diagnosis.options import OwnParts
from envharness.dumps.config import LogOptions
from envharness.experiments.protocol import Evaluation, Name
from envharness.models.options import EmbeddingOptions
from envharness.rigger.config import SEARCH, DesignerOptions, RigSettings
from envharness.rigger.objectives import SuccessBand, choose_objective
from envharness.rollouts.options import (
    AgentOption,
    Concurrency,
    EnvName,
    OutputFolder,
    Placement,
    TaskOptions,
)
from envharness.rollouts.spending import Budget
from envharness.workspace.bank.records import LEXICAL

RANDOM, NO_DESIGNER = "random", "none"
_RECIPE_KEYS = ("grpo", "max_steps")

Count = Annotated[int, Field(ge=1, le=1_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000)]


class EvolveConfig(
    AgentOption,
    OutputFolder,
    TaskOptions,
    LogOptions,
    Placement,
    Budget,
    DesignerOptions,
    EmbeddingOptions,
    OwnParts,
    ProgressOption,
):
    heading = "Learning"
    main_fields = ("agent", "out", "start_from", "episodes", "evaluate")

    env: EnvName = Field(kw_only=False)
    """An env's name, or module:Class. In Python, also a live env or stack."""
    agent: Annotated[AgentName, Unchecked]
    """Who learns: hf:PATH, a litellm model, or a module:Class that reads skills."""
    learn: Literal["weights", "skills"] | None = None
    """What to train. By default, the weights of an hf:PATH agent, and any other's skills."""
    rounds: Annotated[Count, MayChange] = 4
    """How many rounds to play. Repeat the command with a larger number to go on."""
    episodes: Count = 1024
    """A round's budget of episodes, with those that are spent on rigging."""
    evaluate: Annotated[OneOrMore[str], Flag(metavar="SPLIT")] = Field(default_factory=list)
    """A split to evaluate on. By default, a fifth of the tasks, up to 100, are held out."""
    designer: str = SEARCH
    """What proposes layers: search, a litellm model, random, or none."""
    start_from: Annotated[str | Path | None, Flag("--from", "PATH")] = None
    """Production's logs, or a mirror of them. It trains and evaluates with their faults."""
    demonstrations: Annotated[Paths, Flag(metavar="PATH")] = Field(default_factory=list)
    """A run or a log of won episodes. The agent starts near their ends, and then ever earlier."""
    recipe: str | Path | None = None
    """The recipe for GRPO. By default, the one that the model was trained with."""
    settings: Annotated[Mapping[str, Any], Flag("--set", "KEY=VALUE")] = Field(default_factory=dict)
    """Finer settings by dotted key, such as mix.share=0.3 or grpo.kl=0."""
    concurrency: Concurrency = 1
    """How many threads to use. If this is not given, training weights uses up to 32."""


class Survey(Record):
    tasks: Count
    rollouts: Count = 4


class Rigs(RigSettings):
    tasks: CountOrZero
    rollouts: int = Field(default=96, ge=SuccessBand.batch, le=1_000_000)
    """The most for one task."""
    probe: Literal["auto", "always", "never", "only"] = "auto"  # type: ignore[assignment]

    @model_validator(mode="after")
    def _has_one_objective(self) -> Self:
        choose_objective(self.band, self.length)
        return self


class Mixing(Record):
    stacks: CountOrZero
    """New ones in a round, beyond those that the rig accepted."""
    share: float = Field(default=0.5, gt=0, lt=1)
    mastered: float = Field(default=0.9, gt=0, le=1)
    production: float = Field(default=0.75, ge=0, lt=1)
    restarts: float = Field(default=0.5, ge=0, lt=1)
    rescues: bool = True


class Auditing(Record):
    stacks: CountOrZero = 12
    rollouts: Count = 4


class SkillLearning(Record):
    tasks_per_batch: Count = 4
    group: int = Field(default=4, ge=2, le=4096)
    inducer: str | None = None
    """None: the agent's own model if it is one, and otherwise rules."""
    max_lessons: Count = 50
    embedding: str = LEXICAL
    top_k: int = Field(default=5, ge=1, le=100)


class Evaluating(Evaluation):
    rollouts: Count = 1


class RoundSettings(Record):
    """The keys of `--set`, but for those of the training recipe."""

    survey: Survey
    rig: Rigs
    mix: Mixing
    audit: Auditing = Field(default_factory=Auditing)
    skills: SkillLearning = Field(default_factory=SkillLearning)
    evaluate: dict[Name, Evaluating] = Field(default_factory=dict, max_length=20)

    def check_budget(self, episodes: int, batch: int, *, diagnoses: bool) -> None:
        needed, parts = batch, f"a batch to learn from takes {batch}"
        if diagnoses:
            rigging = self.survey.tasks * self.survey.rollouts + self.rig.tasks * self.rig.rollouts
            needed += rigging
            parts = f"the survey and the rig may take {rigging}, and {parts}"
        if needed > episodes:
            raise InputError(f"--episodes must be at least {needed}, not {episodes}: {parts}.")


def read_settings(
    given: Mapping[str, Any], episodes: int, splits: Sequence[str]
) -> tuple[RoundSettings, dict[str, Any]]:
    """Ours, and those that override the training recipe. The defaults grow with `episodes`."""
    recipe = {key: value for key, value in given.items() if key.split(".")[0] in _RECIPE_KEYS}
    if "grpo.updates" in recipe:
        raise InputError("--rounds and --episodes decide the number of updates. Drop grpo.updates.")
    defaults = {
        "survey": {"tasks": max(4, episodes // 64)},
        "rig": {"tasks": max(1, episodes // 512)},
        "mix": {"stacks": episodes // 40},
        "evaluate": {split: {"split": split} for split in splits},
    }
    ours: dict[str, Any] = {}
    for key, value in given.items():
        if key in defaults and isinstance(value, Mapping):  # So the section keeps its defaults.
            ours[key] = {**defaults[key], **value}  # type: ignore[dict-item]
        elif key not in recipe:
            ours[key] = value
    return validated(RoundSettings, with_dotted(defaults, ours), "--set"), recipe
