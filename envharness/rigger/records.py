"""What EnvRigger proposes, and what it records of each attempt."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Protocol

from pydantic import Field

from envharness.core.protocols import Component
from envharness.core.records import Episode, Finding, Record, Usage
from envharness.core.stats import wilson
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.rigger.gates.problems import Gate
from envharness.rigger.objectives import Objective, wins
from envharness.rollouts.journal import read_results


class Dial(Record):
    """A parameter of a model's Rules, which code sets from a strength."""

    name: str
    weakest: int | float
    strongest: int | float

    def at(self, strength: float) -> int | float:
        value = self.weakest + strength * (self.strongest - self.weakest)
        is_count = type(self.weakest) is type(self.strongest) is int
        is_rate = {self.weakest, self.strongest} == {0, 1}
        return round(value) if is_count and not is_rate else round(value, 3)


class Proposal(Record):
    layers: list[LayerSpec]
    mode: str | None
    """The failure mode that it aims at. None if nothing was diagnosed: then any mode will do."""
    rationale: str = ""
    design: str | None = None
    """The same for the same layers on any task, at any strength."""
    component: str | None = None
    strength: float | None = None
    under: list[tuple[str, float]] = Field(default_factory=list)
    """The components below `component`, each with its strength."""
    dials: list[Dial] = Field(default_factory=list)
    reused_from: str | None = None
    """The task for which these layers were first accepted."""

    def __str__(self) -> str:
        return " + ".join(map(str, self.layers)) or "no layers"


class Reason(StrEnum):
    """Why a candidate was rejected, other than by a gate."""

    BAD_REPLY = "bad_reply"
    TOO_EASY = "too_easy"
    TOO_HARD = "too_hard"
    NO_EFFECT = "no_effect"
    """The plain task, on the same seeds, is not clearly different."""
    OFF_TARGET = "off_target"
    LUCK = "luck"
    ERRORS = "errors"
    """With these layers the agent or the env breaks, and without them it does not."""
    OUT_OF_ROLLOUTS = "out_of_rollouts"


class Rate(Record):
    successes: int = 0
    rollouts: int = 0
    interval: tuple[float, float] = (0.0, 1.0)
    """Wilson's, at 95%."""

    @staticmethod
    def of(episodes: Sequence[Episode]) -> "Rate":
        low, high = wilson(wins(episodes), len(episodes))
        interval = round(low, 3), round(high, 3)
        return Rate(successes=wins(episodes), rollouts=len(episodes), interval=interval)

    def __str__(self) -> str:
        if not self.rollouts:
            return "not measured"
        return f"{self.successes / self.rollouts:.0%} ({self.successes}/{self.rollouts})"

    def with_interval(self) -> str:
        return f"{self}, which means {self.interval[0]:.0%} to {self.interval[1]:.0%}"


class Control(Record):
    """A candidate against the plain task, on the same seeds for the env and the agent."""

    plain: Rate
    rigged: Rate
    effect: float
    """The change in the success rate. With `--length`, in steps, as a share of the plain ones."""
    p_value: float
    """Of a one-sided sign test on the pairs that differ."""


class Prediction(Record):
    """From the design's fit across tasks, and from any rollouts of this stack."""

    rate: float
    chance: float
    """That the true rate is in the band."""
    proved_on: list[str]
    """Tasks on which the design was measured against its control."""


class Attempt(Record):
    proposal: Proposal
    stack: str = ""
    """The name that its episodes carry."""
    rejected: Gate | Reason | None = None
    message: str = ""
    measured: Rate = Field(default_factory=Rate)
    confirmed: Rate = Field(default_factory=Rate)
    """The part of `measured` that was played on fresh seeds, after the candidate was chosen."""
    control: Control | None = None
    predicted: Prediction | None = None
    """Set if it was accepted without being measured in full."""
    errors: int = 0
    """Rollouts that `measured` leaves out."""
    mode: str | None = None
    """The mode that it was found to exercise."""
    mode_in_failures: int = 0
    mode_in_successes: int = 0

    @property
    def rules_out_the_design(self) -> bool:
        """Whether no other strength would fare better."""
        is_written = self.proposal.component is None
        whatever_the_dial = (Gate.LOADS, Gate.SETUP, Gate.SHORTCUT, Gate.DETERMINISTIC, Gate.REVIEW)
        return self.rejected is Reason.OFF_TARGET or (
            is_written and self.rejected in whatever_the_dial
        )

    def rate_text(self) -> str:
        return f"{self.predicted.rate:.0%} predicted" if self.predicted else str(self.measured)


class ProbePoint(Record):
    strength: float
    rate: Rate


class Probe(Record):
    """What one component did to the agent, across a few tasks."""

    component: str
    summary: str
    points: list[ProbePoint]
    unwinnable: int = 0
    """Losses that are left out, since a player with no flaw ran out of steps too."""
    breaks: bool
    """Whether the agent won less often than on the plain tasks, by more than chance."""
    strength: float | None = None
    """At about this strength it halves the agent's success. 1 may mean that it cannot."""
    mode: str | None = None
    """The cause that best explains those losses, if a detector or a pattern names one."""
    how: str = ""
    only_cuts_short: bool = False
    """The losses are episodes that the layer itself ended."""
    example: str | None = None
    """A lost episode's id."""


class Profile(Record):
    """An agent's robustness profile."""

    plain: Rate
    tasks: list[str]
    probes: list[Probe]
    """The most promising for a rig comes first."""
    rollouts: int
    errors: int = 0


class TaskResult(Record):
    task: str
    task_type: str
    baseline: Rate
    baseline_from: Literal["rollouts", "logs"] = "rollouts"
    """Logs may be of another agent, or of another version of the env."""
    plain: Rate = Field(default_factory=Rate)
    """All the rig's own rollouts of the plain task: the baseline's, the controls', and any more."""
    already_in_band: bool = False
    attempts: list[Attempt]
    rollouts: int
    """Played after the baseline, with controls and errors."""
    errors: int = 0
    agent_usage: Usage
    designer_usage: Usage
    stack: str | None = None
    """The accepted stack's file, within the rig's folder."""

    @property
    def accepted(self) -> Attempt | None:
        return self.attempts[-1] if self.stack else None

    def original_text(self) -> str:
        if self.plain.rollouts:
            return str(self.plain)
        is_logged = self.baseline_from == "logs" and self.baseline.rollouts
        return f"{self.baseline} in the logs" if is_logged else str(self.baseline)


@dataclass(frozen=True)
class Brief:
    """What a designer knows of one task. It never sees inside the agent."""

    base: StackSpec
    task: str
    task_type: str
    targets: Sequence[Finding]
    """The modes worth exercising, best first."""
    baseline: Sequence[Episode]
    """This task's; or, with --from, others' if the dump has none of it."""
    objective: Objective
    components: Sequence[Component]
    """Those that may be used."""
    mirrored: Sequence[str] = ()
    """The names of the components that reproduce the faults in the logs."""
    is_from_logs: bool = False
    earlier: Sequence[TaskResult] = ()
    profile: Profile | None = None
    plain_miss: float | None = None
    """By how much the plain task misses the objective, if that is known."""
    max_designs: int = 1
    """How many a model may write."""

    @property
    def baseline_rate(self) -> Rate:
        return Rate.of(self.own_baseline)

    @property
    def own_baseline(self) -> list[Episode]:
        return [episode for episode in self.baseline if episode.task == self.task]


@dataclass(frozen=True)
class Feedback:
    attempt: Attempt
    episodes: Sequence[Episode]


Proposals = Generator[Proposal, Feedback, None]
"""Each proposal is answered with why it was rejected. It is closed once one is accepted."""


class Designer(Protocol):
    def proposals(self, brief: Brief) -> Proposals: ...


def task_results(rig: Path) -> dict[str, TaskResult]:
    """The tasks that a rig has finished."""
    return {result.task: result for result in read_results(rig, TaskResult)}


def stored_profile(rig: Path) -> Profile | None:
    return next(iter(read_results(rig, Profile)), None)
