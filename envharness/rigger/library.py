"""What the tasks so far have shown: the designs that are proved, and how hard plain tasks are."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envharness.core.records import Outcome
from envharness.rigger.designs import Design
from envharness.rigger.difficulty import DesignFit, Features, RatePrior, Sample
from envharness.rigger.records import Attempt, Brief, Rate, TaskResult

TASKS_TO_PROVE = 4
"""A design must be accepted by measurement on this many, each against its control."""


@dataclass(frozen=True)
class ProvedDesign:
    design: Design
    fit: DesignFit
    measured_on: list[str]
    mode: str | None


class Library:
    """It is built anew for each wave of tasks, from the results of the waves before."""

    def __init__(self, briefs: Sequence[Brief], results: Sequence[TaskResult]) -> None:
        plain = {brief.task: brief.baseline_rate for brief in briefs if not brief.is_from_logs}
        plain |= {result.task: result.plain for result in results if result.plain.rollouts}
        self.prior = RatePrior.fitted((rate.successes, rate.rollouts) for rate in plain.values())
        self.tasks = len(briefs)
        self._briefs = {brief.task: brief for brief in briefs}
        self.designs = list(self._proved(results))
        """The one that was accepted most often comes first."""

    def features(self, brief: Brief, plain: Rate) -> Features:
        wins = [len(e.turns) for e in brief.own_baseline if e.outcome is Outcome.SUCCESS]
        rate = self.prior.mean(plain.successes, plain.rollouts)
        return Features(brief.task_type, statistics.fmean(wins) if wins else None, rate)

    def _proved(self, results: Sequence[TaskResult]) -> Iterator[ProvedDesign]:
        accepted = defaultdict[str, list[tuple[str, Attempt]]](list)
        for result in results:
            if (attempt := result.accepted) and attempt.proposal.design:
                accepted[attempt.proposal.design].append((result.task, attempt))
        for name, uses in sorted(accepted.items(), key=lambda item: -len(item[1])):
            measured = [(task, attempt) for task, attempt in uses if attempt.control]
            if len(measured) < TASKS_TO_PROVE:
                continue
            task, first = measured[0]
            components = {each.name: each for each in self._briefs[task].components}
            if design := Design.behind(first.proposal, components):
                [(mode, _)] = Counter(attempt.mode for _, attempt in measured).most_common(1)
                fit = DesignFit(list(self._samples(name, results)), design.eases)
                yield ProvedDesign(design, fit, [task for task, _ in measured], mode)

    def _samples(self, design: str, results: Sequence[TaskResult]) -> Iterator[Sample]:
        """Rejected candidates too, or the fit would see only what landed in the band."""
        for result in results:
            for attempt in result.attempts:
                if attempt.proposal.design == design and (rate := attempt.measured).rollouts:
                    features = self.features(self._briefs[result.task], result.plain)
                    strength = attempt.proposal.strength or 1.0
                    yield Sample(result.task, features, strength, rate.successes, rate.rollouts)
