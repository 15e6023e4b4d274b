"""The options that every command shares if it plays episodes: what, by whom, and where."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from envharness.agents.spec import AgentName
from envharness.agents.threads import DEFAULT_TIMEOUT
from envharness.core.config import Config, Count, Flag, MayChange, OneOrMore, Unchecked
from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.rollouts.ray.cluster import check_address
from envharness.workspace.settings import WorkspaceSpec

LOCAL, RAY = "local", "ray"
MAX_WORKERS = {LOCAL: 512, RAY: 4096}
MAX_CONCURRENCY = 4096

EnvName = Annotated[str | Env, Unchecked]
OptionalEnvName = Annotated[str | Env | None, Unchecked]
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY), MayChange]
Tasks = Count | OneOrMore[str] | None
"""The size of a sample, some tasks' ids, or None for all."""


class OutputFolder(Config):
    out: Annotated[str | Path, Flag(metavar="DIR"), MayChange]
    """The output folder. The same command resumes in it."""

    @property
    def folder(self) -> Path:
        return Path(self.out)


class AgentDeadline(Config):
    heading = "Playing"

    agent_timeout: Annotated[float, Flag(metavar="SECONDS"), MayChange] = Field(
        default=DEFAULT_TIMEOUT, gt=0, le=7 * 24 * 3600
    )
    """How long your own agent may take over one action, before its episode is an error."""


class AgentOption(AgentDeadline):
    agent: Annotated[AgentName, Unchecked]
    """Who plays: random, solver, scripted, scripted:FLAW=RATE, a litellm model, hf:PATH, your own
    module:Class or module:function, or cmd:PROGRAM. In Python, also the class or function."""


class EnvOptions(Config):
    heading = "The env"

    options: Annotated[Mapping[str, Any], Flag("--option", "KEY=VALUE")] = Field(
        default_factory=dict
    )
    """Options for building the env."""


class TaskOptions(EnvOptions):
    heading = "The env"

    split: str | None = None
    """The env's split, such as train."""
    tasks: Tasks = None
    """Use a sample of this many tasks, instead of all. In Python, also a list of their ids."""
    seed: int = 0
    """Fixes the sample of tasks, and every episode's seeds."""


class WorkspaceOptions(Config):
    heading = "Workspace and skills"

    workspace: Annotated[str | Mapping[str, Any] | WorkspaceSpec | None, Flag(metavar="MODE")] = (
        None
    )
    """Give the agent a workspace: inline, always_on or off. A checkpoint brings its own."""
    workspace_options: Annotated[Mapping[str, Any], Flag("--workspace-option", "KEY=VALUE")] = (
        Field(default_factory=dict)
    )
    """The workspace's settings, such as belief=false or charge=false."""
    bank: Annotated[str | Path | None, Flag(metavar="FILE")] = None
    """A bank: the workspace's Experience or, with no workspace, skills to show the agent."""


class Threads(Config):
    heading = "Where episodes are played"

    concurrency: Concurrency = 1
    """How many threads to use, for work that waits on a model."""


class Processes(Config):
    heading = "Where episodes are played"

    workers: Annotated[int | None, MayChange] = None
    """How many processes to use, for work that needs the CPU. By default one or, on Ray, one for
    each of the cluster's CPUs."""
    executor: Annotated[Literal["local", "ray"], MayChange] = "local"
    """Whether to play on this machine or on a Ray cluster."""
    ray_address: Annotated[str | None, Flag(metavar="HOST:PORT"), MayChange] = None
    """A Ray cluster's head, or auto. By default, a cluster is started on this machine."""

    @model_validator(mode="after")
    def _can_start_them(self) -> Self:
        most = MAX_WORKERS[self.executor]
        if self.workers is not None and not 1 <= self.workers <= most:
            raise InputError(f"--workers must be 1 to {most}, not {self.workers}.")
        if self.executor == RAY:
            check_address(self.ray_address)
        elif self.ray_address is not None:
            raise InputError("--ray-address goes with --executor ray. Add that, or drop this.")
        return self

    @property
    def is_in_process(self) -> bool:
        return self.executor == LOCAL and (self.workers or 1) == 1

    @property
    def copies(self) -> int:
        """The fewest processes that hold an agent: this one, and any workers."""
        return 1 if self.is_in_process else 1 + (self.workers or 1)


class Placement(Processes, Threads):
    """Where episodes are played. An episode comes out the same wherever that is."""

    @model_validator(mode="after")
    def _has_threads_or_processes(self) -> Self:
        if self.concurrency > 1 and self.executor == RAY:
            raise InputError(
                "A Ray worker plays one episode at a time. Give --workers in place of "
                "--concurrency; or, if the agent only waits on a model, drop --executor ray."
            )
        if self.concurrency > 1 and not self.is_in_process:
            raise InputError(
                "Give --workers (processes, for an agent that needs the CPU) or --concurrency "
                "(threads, for one that waits on a model), not both."
            )
        return self
