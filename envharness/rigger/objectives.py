"""What an accepted stack must achieve, as sequential tests that stop once the answer is clear."""

import inspect
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Protocol, runtime_checkable

from envharness.core.errors import InputError, describe
from envharness.core.records import Episode, Outcome
from envharness.core.stats import chance_below

Episodes = Sequence[Episode]
"""Successes and failures only: errors never reach an objective."""

USUAL_BAND = (0.3, 0.7)


class Fit(StrEnum):
    HIT = "hit"
    TOO_EASY = "too_easy"
    TOO_HARD = "too_hard"


@runtime_checkable
class Objective(Protocol):
    batch: ClassVar[int]
    """How many rollouts are played between two looks."""

    def screen(self, episodes: Episodes) -> Fit | None:
        """None asks for another batch."""

    def confirm(self, screened: Episodes, fresh: Episodes) -> Fit | None:
        """After a hit, on seeds that played no part in choosing the candidate."""

    def most_rollouts(self) -> int:
        """The most that one candidate gets."""

    def miss(self, episodes: Episodes) -> float:
        """Above 0 if too easy, below if too hard; roughly linear in a layer's strength."""


def wins(episodes: Episodes) -> int:
    return sum(episode.outcome is Outcome.SUCCESS for episode in episodes)


@dataclass(frozen=True)
class _Band:
    """Decides from the chances that the true value is below, in and above the band."""

    low: float
    high: float
    batch: ClassVar[int] = 4

    _SURE_TO_REJECT: ClassVar = 0.75
    _SURE_TO_CONFIRM: ClassVar = 0.7
    _SURE_TO_ACCEPT: ClassVar = 0.92
    _SURE_AT_THE_LIMIT: ClassVar = 0.8
    _LEAST_FRESH: ClassVar = 12

    def _chances(self, episodes: Episodes) -> tuple[float, float]:
        """That it is too easy, and that it is too hard."""
        raise NotImplementedError

    def most_rollouts(self) -> int:
        return 56

    def screen(self, episodes: Episodes) -> Fit | None:
        if not episodes:
            return None
        easy, hard = self._chances(episodes)
        if 1 - easy - hard >= self._SURE_TO_CONFIRM:
            return Fit.HIT
        if max(easy, hard) >= self._SURE_TO_REJECT or len(episodes) >= self.most_rollouts() // 3:
            return Fit.TOO_EASY if easy > hard else Fit.TOO_HARD
        return None

    def confirm(self, screened: Episodes, fresh: Episodes) -> Fit | None:
        if not fresh:
            return None
        pooled = [*screened, *fresh]
        easy, hard = self._chances(pooled)
        inside, at_limit = 1 - easy - hard, len(pooled) >= self.most_rollouts()
        needed = self._SURE_AT_THE_LIMIT if at_limit else self._SURE_TO_ACCEPT
        # The screened rollouts were picked for looking right, so the fresh ones must agree alone.
        if len(fresh) >= self._LEAST_FRESH and inside >= needed and self._holds(fresh):
            return Fit.HIT
        if at_limit or inside < 0.5:
            return Fit.TOO_EASY if easy > hard else Fit.TOO_HARD
        return None

    def _holds(self, episodes: Episodes) -> bool:
        raise NotImplementedError


@dataclass(frozen=True)
class SuccessBand(_Band):
    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high <= 1 or self.high - self.low < 0.1 - 1e-9:
            raise InputError(
                f"--band takes two rates from 0 to 1, at least 0.1 apart, such as 0.3 0.7; "
                f"not {self.low:g} {self.high:g}."
            )

    def _chances(self, episodes: Episodes) -> tuple[float, float]:
        counts = wins(episodes), len(episodes)
        return 1 - chance_below(self.high, *counts), chance_below(self.low, *counts)

    def most_rollouts(self) -> int:
        # Half the width takes four times the rollouts.
        return max(56, round(56 * (0.4 / (self.high - self.low)) ** 2))

    def _holds(self, episodes: Episodes) -> bool:
        return self.low <= wins(episodes) / len(episodes) <= self.high

    def side_of(self, episodes: Episodes) -> Fit | None:
        """Where their rate lies, if that is outside the band."""
        rate = wins(episodes) / len(episodes)
        return Fit.TOO_EASY if rate > self.high else Fit.TOO_HARD if rate < self.low else None

    def miss(self, episodes: Episodes) -> float:
        # Each further chance to slip multiplies the success rate, so its logarithm is linear.
        rate = (wins(episodes) + 0.5) / (len(episodes) + 1)
        return math.log(rate / ((self.low + self.high) / 2))

    def __str__(self) -> str:
        return f"a success rate of {self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class LengthBand(_Band):
    def __post_init__(self) -> None:
        if not 0 < self.low < self.high < math.inf:
            raise InputError("--length takes two step counts, the lower first, such as 25 35.")

    def _chances(self, episodes: Episodes) -> tuple[float, float]:
        lengths = [len(episode.turns) for episode in episodes]
        # One imagined deviation of half the band, lest a few equal lengths pass for certainty.
        variance = statistics.pvariance(lengths) + ((self.high - self.low) / 2) ** 2 / len(lengths)
        spread = math.sqrt(variance / max(1, len(lengths) - 1))
        mean = statistics.NormalDist(statistics.fmean(lengths), spread)
        return mean.cdf(self.low), 1 - mean.cdf(self.high)

    def _holds(self, episodes: Episodes) -> bool:
        return self.low <= _mean_length(episodes) <= self.high

    def miss(self, episodes: Episodes) -> float:
        return 1 - _mean_length(episodes) / ((self.low + self.high) / 2)

    def __str__(self) -> str:
        return f"a mean of {self.low:g} to {self.high:g} steps an episode"


def _mean_length(episodes: Episodes) -> float:
    return statistics.fmean(len(episode.turns) for episode in episodes)


@dataclass(frozen=True)
class UserObjective:
    """Asks a function about 16 rollouts, and then about 16 fresh ones.

    It returns True or 0 for a hit; otherwise False or a positive number if the task is too easy,
    and a negative one if it is too hard.
    """

    function: Callable[[list[Episode]], bool | float]
    batch: ClassVar[int] = 16

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind([])
        except (TypeError, ValueError):
            raise InputError(
                f"The objective must be a function of one argument, a list of episodes; "
                f"{self} is not."
            ) from None

    def screen(self, episodes: Episodes) -> Fit | None:
        if len(episodes) < self.batch:
            return None
        miss = self.miss(episodes)
        return Fit.HIT if miss == 0 else Fit.TOO_EASY if miss > 0 else Fit.TOO_HARD

    def confirm(self, screened: Episodes, fresh: Episodes) -> Fit | None:
        return self.screen(fresh)

    def most_rollouts(self) -> int:
        return 2 * self.batch

    def miss(self, episodes: Episodes) -> float:
        try:
            answer: Any = self.function(list(episodes))
        except Exception as error:
            raise InputError(
                f"The objective {self} raised {describe(error)}. Mend it, and repeat the command."
            ) from error
        if getattr(answer, "shape", None) == ():  # One of numpy's bools or numbers.
            answer = answer.item()
        if isinstance(answer, bool):
            return float(not answer)
        if not isinstance(answer, int | float) or not math.isfinite(answer):
            raise InputError(
                f"The objective {self} returned {answer!r}, not a bool or a finite number."
            )
        return float(answer)

    def __str__(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__name__)


def choose_objective(
    band: tuple[float, float] | None,
    length: tuple[float, float] | None,
    function: Callable[[list[Episode]], bool | float] | None = None,
) -> Objective:
    if sum(choice is not None for choice in (band, length, function)) > 1:
        raise InputError("Give only one of --band, --length and --objective.")
    if function is not None:
        return function if isinstance(function, Objective) else UserObjective(function)
    if length is not None:
        return LengthBand(*length)
    return SuccessBand(*(band or USUAL_BAND))
