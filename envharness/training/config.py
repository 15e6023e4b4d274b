"""The options of `train sft` and `train grpo`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from envharness.agents.spec import AgentName
from envharness.core.config import Flag, MayChange, Paths, ProgressOption, Unchecked
from envharness.core.errors import InputError
from envharness.dumps.config import LogOptions
from envharness.models.options import ModelOptions
from envharness.rollouts.options import (
    OptionalEnvName,
    OutputFolder,
    Processes,
    TaskOptions,
    Threads,
)
from envharness.rollouts.spending import Budget
from envharness.training.mixture import Stacks


def _weighted(stacks: list[str]) -> dict[str, float]:
    """From PATH or PATH=WEIGHT. A path may hold an equals sign too."""
    weights = {}
    for stack in stacks:
        path, _, weight = stack.rpartition("=")
        try:
            weights[path or stack] = float(weight) if path else 1.0
        except ValueError:
            weights[stack] = 1.0
    return weights


class TrainingOptions(OutputFolder, TaskOptions, ModelOptions, ProgressOption):
    heading = "Training"

    env: OptionalEnvName = Field(default=None, kw_only=False)
    """An env's name, or module:Class. In Python, also a live env. Among the stacks it weighs 1."""
    stacks: Annotated[Stacks, Unchecked, Flag("--stack", "PATH[=WEIGHT]", _weighted)] = ()
    """A stack file, a folder of them or a rig, to play as well. In Python, a list of those, or a
    mapping from each to its weight."""
    settings: Annotated[Mapping[str, Any], Flag("--set", "KEY=VALUE")] = Field(default_factory=dict)
    """Overrides a key of the recipe, as in grpo.updates=5."""
    consolidator: Annotated[str | None, Flag(metavar="MODEL")] = None
    """A litellm model that edits the workspace's bank. By default, rules do."""


class SftConfig(TrainingOptions, LogOptions, Threads, Budget):
    heading = "Training"
    main_fields = ("out", "recipe", "model", "teacher", "dumps")

    recipe: str | Path | None = None
    """tiny, smollm2, qwen3-8b, qwen3-8b-webshop, or a recipe file. By default, tiny."""
    model: str | None = None
    """The model to start from. By default, the recipe's."""
    teacher: Annotated[AgentName, Unchecked] = "scripted"
    """Whose wins to learn from: any agent that `run` takes."""
    dumps: Annotated[Paths, Flag("--from", "PATH")] = Field(default_factory=list)
    """A run, or another tool's log, whose wins to learn from."""
    annotator: Annotated[str | None, Flag(metavar="MODEL")] = None
    """A litellm model that adds meta-actions to a log's episodes. By default, rules do."""
    export: Annotated[str | Path | None, Flag(metavar="FILE"), MayChange] = None
    """Also write the examples to this file, as chat JSON Lines."""

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.env is None and not self.stacks and not self.dumps:
            raise InputError("Name an env or --stack for the teacher to play, or give --from DUMP.")
        if self.model and not self.recipe:
            raise InputError(
                "Give --recipe with --model: the default, tiny, would ruin a pretrained one."
            )
        return self


class GrpoConfig(TrainingOptions, Processes):
    main_fields = ("model", "out", "recipe", "stacks", "settings")

    model: str | Path
    """The model to train: an SFT run, a model's folder, or a name on the Hub."""
    recipe: str | Path | None = None
    """tiny, smollm2, qwen3-8b, qwen3-8b-webshop, or a recipe file. By default, the model's own."""
    workers: Annotated[int | None, MayChange] = None
    """How many Ray workers play. By default, one for each of the cluster's CPUs."""

    @model_validator(mode="after")
    def _can_start(self) -> Self:
        if self.env is None and not self.stacks:
            raise InputError("Name an env to train on, or give --stack.")
        if self.executor == "local" and not self.is_in_process:
            raise InputError("In training, --workers counts Ray's workers. Add --executor ray.")
        return self
