"""Rigs many tasks, in waves, so that each wave can reuse what the ones before it found."""

import contextvars
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from envharness.core.errors import BudgetSpent, ProviderError
from envharness.core.progress import Progress
from envharness.rigger.library import Library
from envharness.rigger.objectives import SuccessBand
from envharness.rigger.probing import profile_of
from envharness.rigger.records import Brief, Profile, TaskResult
from envharness.rigger.task_rigger import TaskRigger
from envharness.rigger.task_rollouts import Outage

_FIRST_WAVE = 2
_LARGEST_WAVE = 128
_FEWEST_PROBES = 24
_FEWEST_FAILURES = 3
"""A cause that fewer failures show is no lead."""


class Campaign:
    """The waves are fixed, so the results do not depend on how many tasks run at once."""

    def __init__(self, rigger: TaskRigger, slots: int, progress: Progress) -> None:
        self._rigger, self._slots, self._progress = rigger, slots, progress
        self.results: list[TaskResult] = []
        self.profile: Profile | None = None
        self.unfinished: dict[str, str] = {}
        self.stopped: str | None = None
        self._finished: dict[str, TaskResult] = {}
        self._crash: BaseException | None = None
        self._total = 0

    def rig(self, briefs: Sequence[Brief], stored: Profile | None) -> None:
        """`stored` is the profile from before a resume."""
        self._total, start = len(briefs), 0
        has_work = len(self._rigger.finished) < len(briefs)
        has_work |= self._rigger.plan.config.probe == "only"
        while start < len(briefs) and not self.stopped:
            if self.profile is None and (stored or has_work) and self._needs_a_profile(briefs):
                self._probe(briefs, stored)
            if self.stopped or self._rigger.plan.config.probe == "only":
                return
            self._progress("Rigging tasks", len(self._finished) + len(self.unfinished), self._total)
            size = min(_LARGEST_WAVE, max(_FIRST_WAVE, start))
            known = {"earlier": tuple(self.results), "profile": self.profile}
            wave = [self._briefed(brief, known) for brief in briefs[start : start + size]]
            self._library = Library(briefs, self.results)
            self._rig_wave(wave[::-1])
            self.results += [self._finished[b.task] for b in wave if b.task in self._finished]
            start += size
            if all(brief.task in self.unfinished for brief in wave):
                self.stopped = "Every task of a wave met an outage. Repeat the command to resume."

    def _briefed(self, brief: Brief, known: dict[str, Any]) -> Brief:
        if self.profile:  # What the agent does under layers is better evidence than a doubt.
            known = known | {"targets": [each for each in brief.targets if each.confident]}
        return replace(brief, **known)

    def _needs_a_profile(self, briefs: Sequence[Brief]) -> bool:
        """By default, if the diagnosis names no cause, or has led to too few stacks."""
        plan = self._rigger.plan
        if plan.config.probe != "auto":
            return plan.config.probe != "never"
        is_affordable = plan.probe_budget(len(briefs)) >= _FEWEST_PROBES
        if not (is_affordable and isinstance(plan.objective, SuccessBand)):
            return False
        best = max(briefs, key=lambda brief: brief.baseline_rate.interval[0]).baseline_rate
        if best.rollouts and best.successes <= plan.objective.high * best.rollouts:
            return False  # No task is too easy.
        tried = [result for result in self.results if not result.already_in_band]
        is_failing = 2 * sum(bool(result.stack) for result in tried) < len(tried)
        causes = [finding for finding in briefs[0].targets if finding.kind != "pattern"]
        has_cause = any(len(cause.episodes) >= _FEWEST_FAILURES for cause in causes)
        return is_failing or not (has_cause or briefs[0].mirrored)

    def _probe(self, briefs: Sequence[Brief], stored: Profile | None) -> None:
        rigger = self._rigger
        self._progress("Probing the agent", 0, None)
        try:
            budget = rigger.plan.probe_budget(len(briefs))
            self.profile = stored or profile_of(briefs, rigger.rollouts, budget)
        except (BudgetSpent, Outage) as stop:
            self.stopped = str(stop)
            if isinstance(stop, Outage):
                left = [brief.task for brief in briefs if brief.task not in self._finished]
                self.unfinished |= dict.fromkeys(left, self.stopped)
            return
        if not stored:
            rigger.journal.record_result(self.profile)

    def _rig_wave(self, waiting: list[Brief]) -> None:
        helpers = [  # In a copy of this context, which says who pays.
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._work_through, waiting),
                daemon=True,
            )
            for _ in range(min(self._slots, len(waiting)) - 1)
        ]
        for thread in helpers:
            thread.start()
        self._work_through(waiting)
        for thread in () if isinstance(self._crash, KeyboardInterrupt) else helpers:
            thread.join()
        if self._crash:
            raise self._crash

    def _work_through(self, waiting: list[Brief]) -> None:
        while not (self.stopped or self._crash):
            try:
                brief = waiting.pop()
            except IndexError:
                return
            try:
                self._finished[brief.task] = self._rigger.rig(brief, self._library)
            except BudgetSpent as spent:
                self.stopped = str(spent)
            except (Outage, ProviderError) as outage:
                self.unfinished[brief.task] = str(outage)
            except BaseException as crash:
                self._crash = self._crash or crash
            self._progress("Rigging tasks", len(self._finished) + len(self.unfinished), self._total)
