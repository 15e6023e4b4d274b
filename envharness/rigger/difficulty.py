"""Fits success across tasks, so that a new task starts with what the others have shown.

Each further chance to slip multiplies the success rate. So a design's model is linear in the
**hazard's logarithm**, log(-log(success)), with a term of its own for each task.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from envharness.rigger.designs import FIRST_STRENGTH

Array = NDArray[np.float64]

_RATES = np.linspace(0.0025, 0.9975, 200)
_LEAST_TASKS_FOR_A_PRIOR = 30
_SPREADS = (0.1, 0.2, 0.3, 0.45, 0.65, 0.9, 1.3)
"""How much tasks may differ, as a deviation of the log hazard. The data weighs these, each from
a prior in proportion to the range that it stands for."""
_OFFSETS = np.linspace(-4, 4, 161)
_DOUBT_OF_A_TURN = 0.4
"""The deviation that is added for each unit of log strength by which a measured dial is moved."""
_MOST_TASKS_FITTED = 160


class RatePrior(NamedTuple):
    """A beta distribution of the plain tasks' success rates."""

    wins: float = 1.0
    losses: float = 1.0

    @staticmethod
    def fitted(counts: Iterable[tuple[int, int]]) -> "RatePrior":
        """From each task's wins and rollouts. It is uniform until there are enough tasks."""
        tally = Counter(count for count in counts if count[1])
        if tally.total() < _LEAST_TASKS_FOR_A_PRIOR:
            return RatePrior()
        # No stronger than 16 rollouts, so that a few of a task's own can overrule it.
        means, weights = np.linspace(0.02, 0.98, 49), (0.5, 1, 2, 4, 8, 16)
        priors = [RatePrior(mean * w, (1 - mean) * w) for mean in means for w in weights]
        return max(priors, key=lambda prior: prior._log_likelihood(tally))

    def _log_likelihood(self, tally: Counter[tuple[int, int]]) -> float:
        def log_beta(a: float, b: float) -> float:
            return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

        return sum(
            tasks * (log_beta(self.wins + won, self.losses + played - won) - log_beta(*self))
            for (won, played), tasks in tally.items()
        )

    def mean(self, won: int, played: int) -> float:
        return (self.wins + won) / (self.wins + self.losses + played)

    def chance_within(self, low: float, high: float, won: int, played: int) -> float:
        a, b = self.wins + won, self.losses + played - won
        inside = _RATES[(low <= _RATES) & (high >= _RATES)]
        scale = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
        density = np.exp(scale + (a - 1) * np.log(inside) + (b - 1) * np.log1p(-inside))
        return min(1.0, float(density.sum()) / len(_RATES))


class Features(NamedTuple):
    """What is known of a task before any layer."""

    task_type: str
    steps: float | None
    """The mean length of its plain wins."""
    plain_rate: float


class Sample(NamedTuple):
    task: str
    features: Features
    strength: float
    won: int
    played: int


def _success(log_hazard: Array) -> Array:
    return np.exp(-np.exp(np.clip(log_hazard, -8, 2.5)))


def _log_hazard(rate: float) -> float:
    return math.log(-math.log(min(1 - 1e-9, max(1e-9, rate))))


class _Posterior(NamedTuple):
    weights: Array
    covariance: Array
    evidence: float


class DesignFit:
    """One design's success, by the dial and a task's features. It is a Laplace approximation."""

    def __init__(self, samples: Sequence[Sample], eases: bool) -> None:
        tasks = list(dict.fromkeys(sample.task for sample in samples))[-_MOST_TASKS_FITTED:]
        samples = [sample for sample in samples if sample.task in tasks]
        steps = [math.log(s.features.steps) for s in samples if s.features.steps]
        self._usual_steps = float(np.mean(steps)) if steps else 0.0
        self._usual_rate = float(np.mean([s.features.plain_rate for s in samples]))
        self._types = sorted({sample.features.task_type for sample in samples})
        self.tasks = len(tasks)
        self.strengths = [sample.strength for sample in samples]
        # The intercept, strength, length, plain rate, each type, and any other type.
        self._prior_mean = np.array([0, -1 if eases else 1, 0.3, -1, *[0] * (len(self._types) + 1)])
        self._prior_spread = np.array([2, 0.7, 0.6, 1.5, *[0.3] * (len(self._types) + 1)])
        rows = np.array([self._row(sample.features, sample.strength) for sample in samples])
        own = np.array([[sample.task == task for task in tasks] for sample in samples], float)
        won, played = np.array([(sample.won, sample.played) for sample in samples], float).T
        self._fits = [self._fitted(rows, own, won, played, spread) for spread in _SPREADS]
        evidence = np.array([fit.evidence for fit in self._fits]) + np.log(np.gradient(_SPREADS))
        self._shares = np.exp(evidence - evidence.max()) / np.exp(evidence - evidence.max()).sum()
        self._weights = self._shares @ np.array([fit.weights for fit in self._fits])

    def _row(self, features: Features, strength: float) -> Array:
        length = math.log(features.steps) - self._usual_steps if features.steps else 0.0
        types = [features.task_type == known for known in self._types]
        rate = features.plain_rate - self._usual_rate
        return np.array(
            [1, math.log(strength / FIRST_STRENGTH), length, rate, *types, not any(types)]
        )

    def _fitted(
        self, rows: Array, own: Array, won: Array, played: Array, spread: float
    ) -> _Posterior:
        """By Fisher scoring, over the shared weights and each task's own term."""
        terms, shared = np.hstack([rows, own]), rows.shape[1]
        centre = np.concatenate([self._prior_mean, np.zeros(own.shape[1])])
        precision = np.concatenate([self._prior_spread, np.full(own.shape[1], spread)]) ** -2.0
        weights = centre.copy()
        for _ in range(25):
            rate = _success(terms @ weights)
            slope = rate * np.log(rate)
            pull = slope / (rate * (1 - rate))
            gradient = terms.T @ ((won - played * rate) * pull) - precision * (weights - centre)
            curvature = (terms.T * (played * slope * pull)) @ terms + np.diag(precision)
            step = np.linalg.solve(curvature, gradient)
            weights += step / max(1.0, float(np.abs(step).max()))
            if np.abs(step).max() < 1e-3:
                break
        likelihood = won @ np.log(rate) + (played - won) @ np.log1p(-rate)
        prior = (np.log(precision).sum() - precision @ (weights - centre) ** 2) / 2
        evidence = likelihood + prior - np.linalg.slogdet(curvature)[1] / 2
        covariance = np.linalg.inv(curvature)[:shared, :shared]
        return _Posterior(weights[:shared], covariance, float(evidence))

    def expected(self, features: Features, strength: float) -> float:
        return float(self._row(features, strength) @ self._weights)

    def offsets(self, features: Features, strength: float) -> Array:
        """How likely each of `_OFFSETS` is, as a new task's distance from `expected`."""
        row, chances = self._row(features, strength), np.zeros(len(_OFFSETS))
        for share, spread, fit in zip(self._shares, _SPREADS, self._fits, strict=True):
            variance = spread**2 + row @ fit.covariance @ row
            chances += share * np.exp(-(_OFFSETS**2) / (2 * variance)) / math.sqrt(variance)
        chances /= chances.sum()
        return chances


@dataclass
class TaskBelief:
    """A design's success on one task: from the fit, and from whatever this task has played."""

    fit: DesignFit
    features: Features
    band: tuple[float, float]

    def __post_init__(self) -> None:
        self._played: list[tuple[float, int, int]] = []

    def add(self, strength: float, won: int, played: int) -> None:
        self._played.append((strength, won, played))

    def best_strength(self) -> float:
        """No further than a little beyond those that the fit has seen."""
        low, high = min(self.fit.strengths) / 1.5, min(1.0, max(self.fit.strengths) * 1.5)
        return round(float(max(np.geomspace(low, high, 40), key=self.chance_in_band)), 3)

    def rate(self, strength: float) -> float:
        log_hazards, chances = self._spread(strength)
        return float(_success(log_hazards) @ chances)

    def chance_in_band(self, strength: float) -> float:
        log_hazards, chances = self._spread(strength)
        least, most = _log_hazard(self.band[1]), _log_hazard(self.band[0])
        # Soft edges, or the grid's steps would show.
        inside = np.clip(np.minimum(log_hazards - least, most - log_hazards) / 0.05 + 0.5, 0, 1)
        return float(inside @ chances)

    def _spread(self, strength: float) -> tuple[Array, Array]:
        chances = self.fit.offsets(self.features, strength)
        for tried, won, played in self._played:
            rate = _success(self.fit.expected(self.features, tried) + _OFFSETS)
            chances = chances * rate**won * (1 - rate) ** (played - won)
            chances /= chances.sum()
        if self._played:
            turn = min(abs(math.log(strength / tried)) for tried, _, _ in self._played)
            blur = np.exp(-(_OFFSETS**2) / (2 * (_DOUBT_OF_A_TURN * turn) ** 2 + 1e-9))
            chances = np.convolve(chances, blur / blur.sum(), "same")
        return self.fit.expected(self.features, strength) + _OFFSETS, chances
