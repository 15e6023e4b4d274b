"""How well a trait separates failures from successes, overall and within tasks."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from envharness.core.records import Episode, Evidence, Finding, Outcome
from envharness.core.stats import Z_95, newcombe
from envharness.core.text import shortened

MIN_EPISODES = 5
"""Of each outcome, and of failures that show a trait, below which nothing is confident."""
MIN_GAP = 0.05
"""A confident finding's interval lies above this."""


class Contrast(NamedTuple):
    failed: list[int]
    in_successes: int
    in_unknown: int
    gap: float
    interval: tuple[float, float]
    within_task_gap: float | None
    specificity: float
    """The share of its failures that would not show it if they were like the successes."""
    confident: bool

    def finding_fields(self) -> dict[str, Any]:
        return {k: v for k, v in self._asdict().items() if k in Finding.model_fields}


@dataclass
class Population:
    """The little that is kept of every episode, by its number, so that a dump can be streamed."""

    ids: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    totals: Counter[Outcome] = field(default_factory=Counter)
    _by_task: Counter[tuple[str, Outcome]] = field(default_factory=Counter)

    def add(self, episode: Episode) -> int:
        outcome = episode.outcome
        task = f"{episode.stack}:{episode.task}" if episode.task else ""
        self.ids.append(episode.id)
        self.outcomes.append(outcome)
        self.tasks.append(task)
        self.totals[outcome] += 1
        self._by_task[task, outcome] += 1
        return len(self.ids) - 1

    def contrast(self, members: Iterable[int], z: float = Z_95) -> Contrast:
        """`z` is the width of the interval that must clear `MIN_GAP` for confidence."""
        showing: dict[Outcome, list[int]] = {outcome: [] for outcome in Outcome}
        for number in members:
            showing[self.outcomes[number]].append(number)
        failed, won = showing[Outcome.FAILURE], showing[Outcome.SUCCESS]
        failures, successes = self.totals[Outcome.FAILURE], self.totals[Outcome.SUCCESS]
        counts = len(failed), failures, len(won), successes
        in_failures = len(failed) / failures if failures else 0.0
        gap = in_failures - (len(won) / successes if successes else 0.0)
        within, weight = self._within_tasks(failed, won)
        # A hard task can bring on both a trait and failure, so within-task gaps count first.
        fair_gap = gap if within is None else weight * within + (1 - weight) * gap
        return Contrast(
            failed=failed,
            in_successes=len(won),
            in_unknown=len(showing[Outcome.UNKNOWN]),
            gap=gap,
            interval=newcombe(*counts),
            within_task_gap=within,
            specificity=min(1.0, max(0.0, fair_gap / in_failures)) if failed else 0.0,
            confident=min(len(failed), successes) >= MIN_EPISODES
            and min(newcombe(*counts, z)[0], fair_gap) > MIN_GAP,
        )

    def _within_tasks(self, failed: list[int], won: list[int]) -> tuple[float | None, float]:
        """The Mantel-Haenszel difference, and the share of all failures that it rests on."""
        shown = Counter((self.tasks[n], self.outcomes[n]) for n in (*failed, *won))
        difference = total_weight = covered = 0.0
        for (task, outcome), failures in self._by_task.items():
            if outcome is not Outcome.FAILURE or not task:
                continue
            if successes := self._by_task.get((task, Outcome.SUCCESS)):
                weight = failures * successes / (failures + successes)
                gap = shown[task, outcome] / failures - shown[task, Outcome.SUCCESS] / successes
                difference += weight * gap
                total_weight += weight
                covered += failures
        if covered < MIN_EPISODES:
            return None, 0.0
        return difference / total_weight, covered / self.totals[Outcome.FAILURE]


def quote(episode: Episode, step: int, note: str = "") -> Evidence:
    turn = episode.turns[step - 1]
    return Evidence(
        episode=episode.id,
        step=step,
        action=shortened(turn.action.text),
        observation=shortened(turn.observation.text),
        note=note,
    )
