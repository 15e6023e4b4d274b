"""What `evolve` reports: each round, and how the failure modes changed over them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from envharness.core.records import Episode, Outcome, Record, Usage
from envharness.core.stats import newcombe
from envharness.diagnosis.diagnoser import Diagnoser
from envharness.diagnosis.expertise import Expertise
from envharness.diagnosis.failure_modes import FailureMode
from envharness.diagnosis.ranking import GENERAL_MODES
from envharness.evolution.audit import Audit, AuditVerdict
from envharness.evolution.production import Production
from envharness.experiments.statistics import Difference, Scores

LEARNING_STAGES = ("survey", "rig", "learn")
"""Their episodes count against the budget. Evaluation and the audit only measure."""
UNFINISHED = "unfinished"
"""In a result's cost: all the stages of the round in which the run stopped."""
_LEAST_TO_APPEAR = 3


class Cost(Record):
    episodes: int = 0
    errors: int = 0
    seconds: float = 0.0
    usage: Usage = Field(default_factory=Usage)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: mine + getattr(other, name) for name, mine in self})


class Draws(Record):
    """A round's groups of one kind."""

    groups: int = 0
    mixed: int = 0
    episodes: int = 0
    successes: int = 0


class Stacks(Record):
    targets: list[str] = Field(default_factory=list)
    """The modes that the survey found."""
    rigged: int = 0
    """Accepted by the rig, on rollouts."""
    added: dict[str, int] = Field(default_factory=dict)
    """All new stacks, by component."""
    rejected: dict[str, int] = Field(default_factory=dict)
    """Designs that gave no stack on a further task, by the reason."""
    retired: int = 0
    live: int = 0


class Round(Record):
    version: Literal[1, 2] = 2
    round: int
    """0 is the policy as it was given."""
    spent: int = 0
    """Episodes of the budget, up to the end of this round."""
    batches: int = 0
    """Learnt from, up to the end of this round."""
    scores: dict[str, Scores]
    gains: dict[str, Difference] = Field(default_factory=dict)
    """Over round 0."""
    modes: dict[str, int]
    """The evaluation's failures that show each mode."""
    stacks: Stacks = Field(default_factory=Stacks)
    on_original: Draws = Field(default_factory=Draws)
    on_rigged: Draws = Field(default_factory=Draws)
    on_production: Draws = Field(default_factory=Draws)
    """Since version 2, like the next three."""
    on_restarts: Draws = Field(default_factory=Draws)
    dials: dict[str, int] = Field(default_factory=dict)
    """The level of each that has moved. One level is 1.3 times the strength."""
    restarts: list[tuple[int, int]] = Field(default_factory=list)
    """For each win, how many of its last steps the policy plays by itself, and how many it has."""
    audit: Audit | None = None
    cost: dict[str, Cost]
    """By stage."""

    @property
    def judged(self) -> int:
        return sum(scores.successes + scores.failures for scores in self.scores.values())

    @property
    def groups_beyond_original(self) -> int:
        return self.on_rigged.groups + self.on_production.groups + self.on_restarts.groups

    @property
    def is_flagged(self) -> bool:
        return bool(self.audit and self.audit.verdict is AuditVerdict.EXPLOITS)


Change = Literal["appeared", "grew", "shrank", "unclear"]


class ModeTrend(Record):
    mode: str
    summary: str
    failures: list[int]
    """In each round's evaluation."""
    change: Change
    """From the first round to the last."""


class EvolveResult(Record):
    env: str
    agent: str
    learn: str
    """`weights` or `skills`."""
    designer: str
    production: Production | None = None
    """What the logs of `--from` show."""
    rounds: list[Round] = Field(default_factory=list)
    modes: list[ModeTrend] = Field(default_factory=list)
    flagged: list[int] = Field(default_factory=list)
    """The rounds whose audit found exploitation."""
    episodes: int = 0
    """Of the budget, in finished rounds."""
    cost: dict[str, Cost] = Field(default_factory=dict)
    model: str | None = None
    """The folder of the last round's weights, which an `hf` agent can play."""
    bank: str | None = None
    """The last round's skills, for `--bank`."""
    report: str | None = None
    stopped: str | None = None
    caveats: list[str] = Field(default_factory=list)
    out: str

    @property
    def total(self) -> Cost:
        return sum(self.cost.values(), Cost())


def count_modes(episodes: Iterable[Episode], env: str) -> dict[str, int]:
    return Counter(
        mode.name
        for episode, found in Diagnoser(env).reading(episodes)
        if episode.outcome is Outcome.FAILURE
        for mode in found
        if mode.blame == "agent"
    )


def mode_trends(rounds: Sequence[Round], env: str) -> list[ModeTrend]:
    """The commonest first."""
    known = [*GENERAL_MODES, *map(FailureMode.of, Expertise(env).detectors(env).values())]
    summaries = {mode.name: mode.summary for mode in known}
    trends = [
        ModeTrend(
            mode=mode,
            summary=summaries.get(mode, ""),
            failures=[each.modes.get(mode, 0) for each in rounds],
            change=_change(mode, rounds[0], rounds[-1]),
        )
        for mode in sorted({mode for each in rounds for mode in each.modes})
    ]
    return sorted(trends, key=lambda trend: -max(trend.failures))


def _change(mode: str, first: Round, last: Round) -> Change:
    before, after = first.modes.get(mode, 0), last.modes.get(mode, 0)
    if not before and after >= _LEAST_TO_APPEAR:
        return "appeared"
    low, high = newcombe(after, last.judged, before, first.judged)
    return "grew" if low > 0 else "shrank" if high < 0 else "unclear"


def total_cost(rounds: Iterable[Round]) -> dict[str, Cost]:
    total: dict[str, Cost] = {}
    for each in rounds:
        for stage, cost in each.cost.items():
            total[stage] = total.get(stage, Cost()) + cost
    return total
