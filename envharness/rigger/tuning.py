"""Turns a design's dial on one task, until the objective is met or no setting is left."""

from collections.abc import Generator
from typing import NamedTuple

from envharness.rigger.designs import WEAKEST, Design
from envharness.rigger.gates.problems import Gate
from envharness.rigger.records import Brief, Feedback, Proposal, Reason

_TURNS, _TURNS_IN_A_BRACKET = 4, 6
_LONGEST_TURN = 0.55
USUAL_MISS = 0.3
"""Taken for a task that has too few plain episodes to say."""

Tuning = Generator[Proposal, Feedback, list[Feedback]]


class _End(NamedTuple):
    """Of the range of strengths that is left."""

    strength: float
    miss: float | None


class Tuner:
    """It never proposes the same layers twice."""

    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._tried: set[str] = set()

    def tune(
        self, design: Design, strength: float, miss_at_0: float, reused_from: str | None = None
    ) -> Tuning:
        """Secant steps on the objective's miss, inside a bracket that each result narrows."""
        weak, strong = _End(0.0, miss_at_0), _End(1.0, None)
        results: list[Feedback] = []
        # A design that has missed on both sides is sure to have a setting between, so it gets more.
        while len(results) < (_TURNS_IN_A_BRACKET if weak.strength and strong.miss else _TURNS):
            proposal = self._untried(design, strength, weak.strength, strong.strength)
            if proposal is None:
                break
            results.append((yield proposal.model_copy(update={"reused_from": reused_from})))
            attempt, episodes = results[-1].attempt, results[-1].episodes
            if attempt.rules_out_the_design:
                break
            if attempt.rejected in (Reason.TOO_EASY, Reason.TOO_HARD):
                end = _End(proposal.strength or strength, self._brief.objective.miss(episodes))
                is_too_weak = (attempt.rejected is Reason.TOO_EASY) != design.eases
            else:  # Any other reason means that it was too much for a gate.
                end = _End(proposal.strength or strength, None)
                is_too_weak = attempt.rejected in (Reason.NO_EFFECT, Gate.CHANGES)
            weak, strong = (end, strong) if is_too_weak else (weak, end)
            if weak.strength >= 1 or strong.strength <= 2 * WEAKEST:
                break
            is_idle = attempt.rejected is Gate.CHANGES
            strength = strong.strength if is_idle else _next_strength(miss_at_0, weak, strong)
        return results

    def _untried(
        self, design: Design, strength: float, weak: float, strong: float
    ) -> Proposal | None:
        """At `strength`; or, as some dials move in steps, at another in the bracket."""
        others = (weak + (strong - weak) * share for share in (0.5, 0.75, 0.25, 1.0))
        for dial in (strength, *others):
            proposal = design.at(self._brief.base, self._brief.task, dial)
            if proposal and (key := f"{design.mode}{proposal.layers!r}") not in self._tried:
                self._tried.add(key)
                return proposal
        return None


def _next_strength(miss_at_0: float, weak: _End, strong: _End) -> float:
    """Where the line through the two nearest results crosses the aim."""
    low, high = weak.strength, strong.strength
    first, second = (weak, strong) if strong.miss is not None else (_End(0.0, miss_at_0), weak)
    is_open = high == 1.0 and strong.miss is None
    guess = high if is_open else (low + high) / 2
    if (
        first.miss
        and second.miss is not None
        and (moved := first.miss - second.miss) * first.miss > 0
    ):
        guess = first.strength + (second.strength - first.strength) * first.miss / moved
    if is_open:  # A few rollouts that barely moved would otherwise send the dial to its end.
        strength = min(low + _LONGEST_TURN, max(guess, low * 1.2))
        return 1.0 if strength > 0.9 else strength
    margin = (high - low) / 4
    return min(high - margin, max(low + margin, guess))
