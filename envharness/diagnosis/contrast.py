"""How well a trait separates failures from successes, overall and within tasks."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from envharness.core.records import Episode, Evidence, Finding, Outcome
from envharness.core.stats import Z_95, newcombe
from envharness.core.text import shortened

MIN_EPISODES = 5
"""Of each outcome, and of failures that show a trait, below which nothing is confident."""
MIN_GAP = 0.05
"""A confident finding's interval lies above this."""
_NO_TASK = -1
"""No hash has this value."""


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


class Population:
    """The little that is kept of every episode, by its number, so that a dump can be streamed."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.outcomes: list[Outcome] = []
        self.totals = Counter[Outcome]()
        self._tasks = array("q")  # Hashes, since ids can be long.
        self._weights: tuple[dict[int, float], int] | None = None

    def add(self, episode: Episode) -> int:
        outcome = episode.outcome
        self.ids.append(episode.id)
        self.outcomes.append(outcome)
        self.totals[outcome] += 1
        self._tasks.append(hash((episode.stack, episode.task)) if episode.task else _NO_TASK)
        self._weights = None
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
            and min(newcombe(*counts, z)[0], gap if within is None else within) > MIN_GAP,
        )

    def _within_tasks(self, failed: list[int], won: list[int]) -> tuple[float | None, float]:
        """The Mantel-Haenszel difference, and the share of all failures that it rests on."""
        if self._weights is None:
            self._weights = self._weigh()
        weights, covered = self._weights
        if covered < MIN_EPISODES:
            return None, 0.0
        difference = sum(weights.get(number, 0.0) for number in (*failed, *won))
        return round(difference, 12), covered / self.totals[Outcome.FAILURE]

    def _weigh(self) -> tuple[dict[int, float], int]:
        """What each episode of a task with both outcomes adds to that difference."""
        by_task = defaultdict[Outcome, Counter[int]](Counter)
        for task, outcome in zip(self._tasks, self.outcomes, strict=True):
            by_task[outcome][task] += 1
        lost, won = by_task[Outcome.FAILURE], by_task[Outcome.SUCCESS]
        mixed = (lost.keys() & won.keys()) - {_NO_TASK}
        total = math.fsum(lost[task] * won[task] / (lost[task] + won[task]) for task in mixed)
        weights = {
            number: (won[task] if outcome is Outcome.FAILURE else -lost[task])
            / (lost[task] + won[task])
            / total
            for number, (task, outcome) in enumerate(zip(self._tasks, self.outcomes, strict=True))
            if task in mixed
        }
        return weights, sum(lost[task] for task in mixed)


def quote(episode: Episode, step: int, note: str = "") -> Evidence:
    turn = episode.turns[step - 1]
    return Evidence(
        episode=episode.id,
        step=step,
        action=shortened(turn.action.text),
        observation=shortened(turn.observation.text),
        note=note,
    )
