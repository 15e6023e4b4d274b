"""The options of `rig`."""

from collections.abc import Callable, Sized
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from envharness.core.config import (
    Config,
    Count,
    Flag,
    MayChange,
    OneOrMore,
    ProgressOption,
    PythonOnly,
    Unchecked,
)
from envharness.core.errors import InputError
from envharness.core.records import Episode
from envharness.core.registry import import_named
from envharness.diagnosis.by_model.options import ModeOptions
from envharness.diagnosis.options import OwnParts
from envharness.dumps.config import LogOptions
from envharness.models.options import Address, ModelOptions, with_server
from envharness.models.settings import ModelSettings, Price
from envharness.rollouts.options import (
    AgentOption,
    EnvName,
    OutputFolder,
    Placement,
    TaskOptions,
    Tasks,
    WorkspaceOptions,
)
from envharness.rollouts.spending import Budget

SEARCH, NO_REVIEWER = "search", "none"
USUAL_BASELINE = 8


def _two_numbers(value: Any) -> Any:
    if isinstance(value, int | float) or (isinstance(value, Sized) and len(value) != 2):
        raise ValueError("it takes two numbers, a low and a high one")
    return value


Range = Annotated[
    tuple[float, float] | None, BeforeValidator(_two_numbers), Flag(metavar="LOW HIGH")
]
Judge = Callable[[list[Episode]], bool | float]


def _imported(value: Any) -> Any:
    return import_named(value) if isinstance(value, str) else value


class RigSettings(Config):
    """How each task is rigged.

    A field that is added here is a flag and a keyword of `rig`, a key under `rig` in a protocol,
    and a `rig.*` setting of `evolve`. A resume must repeat it, unless it is marked `MayChange`.
    """

    heading = "Rigging"

    band: Range = None
    """The success rate to aim for. By default 0.3 to 0.7."""
    length: Range = None
    """Aim for a mean number of steps, instead of a success rate."""
    on_target: bool = True
    """Accept only stacks on which a diagnosed failure mode decides who wins."""
    withhold: Annotated[OneOrMore[str], Flag(metavar="COMPONENT")] = Field(default_factory=list)
    """A component that the search designer may not use."""
    max_attempts: Count | None = None
    """For each task, the most candidates of search (12), or designs of a model (5)."""
    probe: Literal["auto", "always", "never"] = "auto"
    """Whether to try every component on the agent first. auto: if the diagnosis leads nowhere."""
    sure: float = Field(default=0.88, ge=0.5, le=1)
    """How likely the band must be to accept a proved design unmeasured. 1 measures every stack."""
    reviewer: Annotated[str | None, Flag(metavar="MODEL"), MayChange] = None
    """A model that may veto a design which gives hints, or none. By default, a model designer."""
    sandbox: Literal["process", "docker"] = "process"
    """Where Rules that a model wrote are run."""


class BaselineOption(Config):
    heading = "Rigging"

    baseline_rollouts: Count = USUAL_BASELINE
    """How many episodes of each plain task to play first, for the diagnosis."""


class DesignerOptions(ModelOptions):
    heading = "The designer"

    designer: str = SEARCH
    """What proposes layers: search, which needs no model, or a litellm model."""
    designer_api_base: Address = None
    """The designer's server. By default, that of --api-base."""
    designer_price: Annotated[Price | None, Flag(metavar="IN OUT"), MayChange] = None
    """The designer's price. By default, that of --price."""
    designer_settings: Annotated[ModelSettings | None, PythonOnly, MayChange] = None
    """How to call the designer. By default, as `model_settings` says."""

    def settings_for_designer(self) -> ModelSettings:
        settings = self.designer_settings or self.model_settings
        return with_server(settings, self.designer_api_base, self.designer_price)


class RigConfig(
    AgentOption,
    OutputFolder,
    RigSettings,
    TaskOptions,
    LogOptions,
    ModeOptions,
    WorkspaceOptions,
    Placement,
    Budget,
    DesignerOptions,
    OwnParts,
    ProgressOption,
):
    heading = "Rigging"
    main_fields = ("agent", "out", "tasks", "designer", "start_from")

    env: EnvName = Field(kw_only=False)
    """An env's name, or module:Class. In Python, also a live env or stack."""
    out: Annotated[str | Path, Flag(metavar="DIR"), MayChange] = "runs/rig"
    """The output folder. The same command resumes in it."""
    tasks: Tasks = 10
    """Rig a sample of this many tasks. In Python, also a list of their ids."""
    bank: Annotated[str | Path | None, Flag(metavar="FILE")] = None
    """The workspace's Experience, which a rig never changes."""
    start_from: Annotated[str | Path | None, Flag("--from", "PATH")] = None
    """Logs to diagnose instead of playing a baseline, and whose faults to mirror. Or a mirror."""
    objective: Annotated[
        Judge | None, Unchecked, BeforeValidator(_imported), Flag(metavar="MODULE:FUNCTION")
    ] = None
    """Aim for your own objective: a function that judges a candidate's episodes."""
    probe: Annotated[Literal["auto", "always", "never", "only"], MayChange] = "auto"  # type: ignore[assignment]
    """Whether to try every component on the agent first. auto: if the diagnosis leads nowhere.
    only: give that robustness profile, and rig nothing."""
    baseline_rollouts: Count | None = None
    """How many episodes of each plain task to play first: 8, or down to 2 with over 100 tasks."""
    min_rollouts: Annotated[int, Field(ge=0, le=32), MayChange] = 0
    """The fewest episodes to play of a predicted stack. Skills are induced from those."""
    max_rollouts: Count | None = None
    """The most episodes to play of one task, after its baseline. By default 224."""
    dry_run: Annotated[bool, MayChange] = False
    """Only estimate the cost."""

    @model_validator(mode="after")
    def _has_a_log_to_read(self) -> Self:
        if (self.success or self.fields or self.encoding) and not self.start_from:
            raise InputError(
                "--success, --field and --encoding say how to read a dump: each goes with --from."
            )
        if self.modes and not (self.start_from and self.model):
            raise InputError(
                "--modes needs --from, a log to count them in, and --model, which answers their "
                "questions about that log and about each candidate's episodes."
            )
        if self.model and not self.modes:
            raise InputError(
                "In a rig, --model only answers the questions of --modes. The model that plays is "
                "--agent, and the one that writes layers is --designer."
            )
        return self
