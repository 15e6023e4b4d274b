"""Rigs one task: asks the designer until a candidate is accepted, and saves it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from envharness.core.records import Usage
from envharness.diagnosis.ranking import find_modes
from envharness.layers.stack import write_stack
from envharness.models.chat import Model
from envharness.rigger.journal import Journal, JournaledModel
from envharness.rigger.model_designer import ModelDesigner
from envharness.rigger.records import Attempt, Brief, Designer, Feedback, Rate, TaskResult
from envharness.rigger.rollouts import Rollouts
from envharness.rigger.search import SearchDesigner
from envharness.rigger.trial import Trial

STACKS = "stacks"


@dataclass(frozen=True)
class TaskRigger:
    folder: Path
    rollouts: Rollouts
    journal: Journal
    model: Model | None
    """The designer's. None: `search`."""
    sandbox: str
    max_attempts: int
    max_rollouts: int
    on_target: bool

    def rig(self, brief: Brief) -> TaskResult:
        if done := self.journal.results.get(brief.task):
            return done
        designer: Designer = SearchDesigner()
        model = None
        if self.model:
            model = JournaledModel(self.model, self.journal, brief.task, self.rollouts.check_budget)
            designer = ModelDesigner(model, self.sandbox)
        attempts, trials = self._attempts(designer, brief)
        result = TaskResult(
            task=brief.task,
            task_type=brief.task_type,
            baseline=Rate.of([e for e in brief.baseline if e.task == brief.task]),
            attempts=attempts,
            rollouts=sum(len(trial.played) for trial in trials),
            agent_usage=sum((e.usage for trial in trials for e in trial.played), Usage()),
            designer_usage=model.usage if model else Usage(),
        )
        if attempts and not attempts[-1].rejected:
            result = result.model_copy(update={"stack": f"{STACKS}/{trials[-1].name}.yaml"})
            self._save(trials[-1], result, brief)
        self.journal.record(result)
        return result

    def _attempts(self, designer: Designer, brief: Brief) -> tuple[list[Attempt], list[Trial]]:
        attempts: list[Attempt] = []
        trials: dict[str, Trial] = {}
        with contextlib.closing(designer.proposals(brief)) as proposals:
            proposal = next(proposals, None)
            while proposal:
                left = self.max_rollouts - sum(len(trial.played) for trial in trials.values())
                trial = Trial(brief, proposal, self.rollouts, left, self.on_target)
                if trial.name in trials and proposal.layers:
                    # A second look at the same layers would only give chance another go.
                    trial = trials[trial.name]
                    same = next(a for a in attempts if a.stack == trial.name)
                    message = f"These layers were rejected before. {same.message}"
                    attempts.append(same.model_copy(update={"message": message}))
                else:
                    trials[trial.name] = trial
                    attempts.append(trial.judge())
                paid = sum(
                    not attempt.proposal.reused_from or not self.model for attempt in attempts
                )
                if (
                    not attempts[-1].rejected
                    or paid >= self.max_attempts
                    or len(trial.played) >= left
                ):
                    break
                try:
                    proposal = proposals.send(Feedback(attempts[-1], trial.judged))
                except StopIteration:
                    break
        return attempts, list(trials.values())

    def _save(self, trial: Trial, result: TaskResult, brief: Brief) -> None:
        attempt = result.attempts[-1]
        findings = [*brief.targets, *find_modes(trial.judged)]
        record = {
            "finding": {
                "mode": attempt.mode,
                "summary": next((f.summary for f in findings if f.mode == attempt.mode), None),
                "in_failures": attempt.mode_in_failures,
                "in_successes": attempt.mode_in_successes,
            },
            "designer": self.model.name if self.model else "search",
            "rationale": attempt.proposal.rationale,
            "agent": trial.judged[0].agent,
            "objective": str(brief.objective),
            "baseline": result.baseline.model_dump(mode="json"),
            "measured": attempt.measured.model_dump(mode="json"),
            "confirmed": attempt.confirmed.model_dump(mode="json"),
            "cost": {
                "rollouts": result.rollouts,
                "agent": result.agent_usage.model_dump(),
                "designer": result.designer_usage.model_dump(),
            },
        }
        spec = trial.spec.model_copy(update={"witness": trial.witness, "rigged": record})
        write_stack(spec, self.folder / str(result.stack))
