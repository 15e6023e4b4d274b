"""Rigs one task: leaves it if it is in the band, fits a proved design, or asks the designer."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from envharness.core.folders import STACKS
from envharness.core.records import Usage
from envharness.diagnosis.diagnoser import find_modes
from envharness.layers.stack import write_stack
from envharness.models.chat import Model
from envharness.rigger.difficulty import RatePrior
from envharness.rigger.library import Library
from envharness.rigger.model_designer import ModelDesigner
from envharness.rigger.objectives import SuccessBand, wins
from envharness.rigger.plan import RigPlan
from envharness.rigger.prediction import predict
from envharness.rigger.records import (
    Attempt,
    Brief,
    Designer,
    Feedback,
    Proposal,
    Rate,
    Reason,
    TaskResult,
)
from envharness.rigger.reviewer import Reviewer
from envharness.rigger.search import SearchDesigner
from envharness.rigger.targeting import ModeFinder
from envharness.rigger.task_rollouts import Rollouts, TaskRollouts
from envharness.rigger.trial import Trial
from envharness.rollouts.journal import Journal, JournaledModel

_PROVED_DESIGNS_TRIED = 2
_LARGE_RIG = 100
_LEAST_TO_JUDGE_BY = 4
"""A log often has one episode of a task, and one loss does not make the task too hard."""


@dataclass(frozen=True)
class TaskRigger:
    plan: RigPlan
    rollouts: Rollouts
    journal: Journal
    finished: Mapping[str, TaskResult]
    """By task, from before a resume."""
    linkable: Sequence[str]
    """The envs that a model may link to."""
    finder: ModeFinder

    def rig(self, brief: Brief, library: Library) -> TaskResult:
        if done := self.finished.get(brief.task):
            return done
        work = _Work(self, brief, library)
        work.carry_out()
        result = work.result()
        if result.stack:
            self._save(work.trials[-1], result, brief)
        self.journal.record_result(result)
        return result

    def _save(self, trial: Trial, result: TaskResult, brief: Brief) -> None:
        attempt = result.attempts[-1]
        findings = [*brief.targets, *([] if attempt.predicted else find_modes(trial.judged))]
        record: dict[str, Any] = {
            "evidence": "predicted" if attempt.predicted else "measured",
            "finding": {
                "mode": attempt.mode,
                "summary": next((f.summary for f in findings if f.mode == attempt.mode), None),
                "in_failures": attempt.mode_in_failures,
                "in_successes": attempt.mode_in_successes,
            },
            "designer": self.plan.designer.name if self.plan.designer else "search",
            "design": attempt.proposal.design,
            "rationale": attempt.proposal.rationale,
            "agent": self.plan.agent.name,
            "objective": str(brief.objective),
            **result.model_dump(mode="json", include={"baseline", "baseline_from", "plain"}),
            **attempt.model_dump(
                mode="json",
                include={"measured", "confirmed", "control", "predicted", "errors"},
                exclude_none=True,
            ),
            "cost": {
                "rollouts": result.rollouts,
                "agent": result.agent_usage.model_dump(),
                "designer": result.designer_usage.model_dump(),
            },
        }
        spec = trial.spec.model_copy(update={"witness": trial.witness, "rigged": record})
        write_stack(spec, self.plan.config.folder / str(result.stack))


class _Work:
    """On one task."""

    def __init__(self, rigger: TaskRigger, brief: Brief, library: Library) -> None:
        self._rigger, self._plan, self._brief, self._library = rigger, rigger.plan, brief, library
        self._rollouts = TaskRollouts(
            rigger.rollouts, brief, self._plan.allowance(brief, library.tasks)
        )
        self._proved = library.designs if self._plan.predicts else []
        self._models: list[JournaledModel] = []
        self._is_in_band = False
        self.attempts: list[Attempt] = []
        self.trials: list[Trial] = []

    def carry_out(self) -> None:
        self._is_in_band = not self._logs_rule_it_out() and self._plain_is_in_band(may_play=True)
        if not self._is_in_band and not self._fit_a_proved_design():
            self._ask_the_designer()

    def result(self) -> TaskResult:
        played, is_accepted = self._rollouts.played, self._is_accepted()
        return TaskResult(
            task=self._brief.task,
            task_type=self._brief.task_type,
            baseline=self._brief.baseline_rate,
            baseline_from="logs" if self._brief.is_from_logs else "rollouts",
            plain=Rate.of(self._rollouts.plain),
            already_in_band=self._is_in_band,
            attempts=self.attempts,
            rollouts=len(played),
            errors=sum(episode.error is not None for episode in played),
            agent_usage=sum((episode.usage for episode in played), Usage()),
            designer_usage=sum((model.usage for model in self._models), Usage()),
            stack=f"{STACKS}/{self.trials[-1].name}.yaml" if is_accepted else None,
        )

    def _is_accepted(self) -> bool:
        return bool(self.attempts and not self.attempts[-1].rejected)

    def _logs_rule_it_out(self) -> bool:
        """Logs may be of another agent, so only the control has the last word."""
        band, logged = self._brief.objective, self._brief.own_baseline
        if not self._brief.is_from_logs or not isinstance(band, SuccessBand) or self._proved:
            return False
        chance = RatePrior().chance_within(band.low, band.high, wins(logged), len(logged))
        return len(logged) >= _LEAST_TO_JUDGE_BY and chance < 0.2

    def _plain_is_in_band(self, *, may_play: bool) -> bool:
        library = self._library
        is_thrifty = bool(self._proved) and library.tasks > _LARGE_RIG
        return self._rollouts.is_in_band(library.prior, is_thrifty=is_thrifty, may_play=may_play)

    def _begin(self, proposal: Proposal) -> Trial:
        finder = self._rigger.finder if self._plan.config.on_target else None
        return Trial(self._brief, proposal, self._rollouts, finder)

    def _fit_a_proved_design(self) -> bool:
        band = self._brief.objective
        features = self._library.features(self._brief, Rate.of(self._rollouts.plain))
        if not isinstance(band, SuccessBand):
            return False
        is_too_hard = features.plain_rate < (band.low + band.high) / 2
        suited = [proved for proved in self._proved if proved.design.starts_easier == is_too_hard]
        for proved in suited[:_PROVED_DESIGNS_TRIED]:
            trials = predict(proved, self._brief, band, features, self._plan.config, self._begin)
            self.trials += trials
            self.attempts += [trial.attempt for trial in trials]
            if self._is_accepted():
                return True
        return False

    def _model(self, model: Model, conversation: str) -> JournaledModel:
        self._models.append(JournaledModel(model, self._rigger.journal, conversation))
        return self._models[-1]

    def _ask_the_designer(self) -> None:
        plan, brief, rollouts = self._plan, self._brief, self._rollouts
        known = rollouts.plain if len(rollouts.plain) >= 2 else brief.own_baseline
        is_known = len(known) >= (2 if known is rollouts.plain else _LEAST_TO_JUDGE_BY)
        brief = replace(brief, plain_miss=brief.objective.miss(known) if is_known else None)
        designer: Designer = SearchDesigner()
        if plan.designer:
            model = self._model(plan.designer, brief.task)
            designer = ModelDesigner(model, plan.config.sandbox, self._rigger.linkable)
        reviewer = None
        if plan.reviewer:
            reviewer = Reviewer(self._model(plan.reviewer, f"review {brief.task}"))
        judged = {trial.name: Feedback(trial.attempt, trial.judged) for trial in self.trials}
        first = len(self.attempts)
        with contextlib.closing(designer.proposals(brief)) as proposals:
            proposal = next(proposals, None) if rollouts.has_room(brief.objective.batch) else None
            while proposal:
                feedback = self._judged(proposal, judged, reviewer)
                rejected = feedback.attempt.rejected
                if rejected is Reason.NO_EFFECT and self._plain_is_in_band(may_play=False):
                    self._is_in_band = True
                if not rejected or self._is_in_band or not rollouts.has_room(brief.objective.batch):
                    return
                if not plan.designer and len(self.attempts) - first >= plan.max_attempts:
                    return  # A model counts its own designs, and not the turns of their dials.
                try:
                    proposal = proposals.send(feedback)
                except StopIteration:
                    return

    def _judged(
        self, proposal: Proposal, judged: dict[str, Feedback], reviewer: Reviewer | None
    ) -> Feedback:
        trial = self._begin(proposal)
        if proposal.layers and trial.name in judged:
            feedback = _repeated(proposal, judged[trial.name])
        else:
            trial.judge(reviewer.veto_of_a_design if reviewer else None)
            feedback = judged[trial.name] = Feedback(trial.attempt, trial.judged)
            self.trials.append(trial)
        self.attempts.append(feedback.attempt)
        return feedback


def _repeated(proposal: Proposal, first: Feedback) -> Feedback:
    """Nothing is played: a second look at the same layers would only give chance another go."""
    attempt = Attempt(
        proposal=proposal,
        stack=first.attempt.stack,
        rejected=first.attempt.rejected,
        message=f"These layers were rejected before. {first.attempt.message}",
    )
    return Feedback(attempt, first.episodes)
