"""Judges one candidate: the gates, the objective, its control, its aim, and the part of luck."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from envharness.core.errors import InputError
from envharness.core.records import Episode, Outcome
from envharness.layers.spec import StackSpec, Witness
from envharness.rigger.control import FEWEST_PAIRS, compared, has_effect
from envharness.rigger.gates.bench import Bench, without_steering
from envharness.rigger.gates.check import run_gates_on_design
from envharness.rigger.gates.fairness import SeedJudge
from envharness.rigger.gates.problems import Gate, LayersBreakTheEnv, Rejected
from envharness.rigger.gates.witness import has_solver, witness_of
from envharness.rigger.objectives import Fit, SuccessBand
from envharness.rigger.records import Attempt, Brief, Control, Prediction, Proposal, Rate, Reason
from envharness.rigger.targeting import Aim, ModeFinder, check_aim
from envharness.rigger.task_rollouts import ERRORS_TOLERATED, Outage, TaskRollouts, to_play
from envharness.workspace.views import stack_actions

_LOST_SEEDS_CHECKED = 8
_ROLLOUTS_TO_TELL_AN_OUTAGE = 4
_FEWEST_TO_REJECT_WRITTEN_LAYERS = 12
"""Without a dial they cannot be tuned, and new ones cost a model's call."""

Review = Callable[[Proposal, StackSpec], str | None]
"""Gives a reviewer's reason for a veto."""


class Rejection(Exception):
    def __init__(self, reason: Gate | Reason, message: str) -> None:
        self.reason, self.message = reason, message


class Trial:
    """`judge` measures it in full. A prediction takes only some of the steps."""

    def __init__(
        self, brief: Brief, proposal: Proposal, rollouts: TaskRollouts, finder: ModeFinder | None
    ) -> None:
        """With no `finder`, it need not be on target."""
        self._brief, self.proposal, self._rollouts, self._finder = brief, proposal, rollouts, finder
        self.spec = rollouts.plain_spec.with_layers([*brief.base.layers, *proposal.layers])
        self.name = self.spec.file_name()
        self.played: list[Episode] = []
        self.witness: Witness | None = None
        self._fresh: list[Episode] = []
        self._aim = Aim(None, 0, 0, None)
        self._control: Control | None = None
        self._verdict: dict[str, Any] = {}
        self._fair_plays: list[Episode] | None = None

    @property
    def judged(self) -> list[Episode]:
        return [episode for episode in self.played if not episode.error]

    @property
    def attempt(self) -> Attempt:
        return Attempt(
            proposal=self.proposal,
            stack=self.name,
            measured=Rate.of(self.judged),
            confirmed=Rate.of(self._fresh),
            control=self._control,
            errors=len(self.played) - len(self.judged),
            mode=self._aim.mode,
            mode_in_failures=self._aim.in_failures,
            mode_in_successes=self._aim.in_successes,
            **self._verdict,
        )

    def judge(self, review: Review | None) -> None:
        try:
            self.pass_gates()
            if review and (veto := review(self.proposal, self.spec)):
                raise Rejection(Gate.REVIEW, veto)
            screened = self._sample([], self._screen)
            self._check_aim(hopeless_only=True)
            self._sample(self._fresh, lambda fresh: self._brief.objective.confirm(screened, fresh))
            self.rule_out_luck()  # It costs no rollout, and the control does.
            self._check_aim(hopeless_only=False)
            self._compare_with_plain()
        except Rejection as rejection:
            self.reject(rejection)

    def reject(self, rejection: Rejection) -> None:
        self._verdict = {"rejected": rejection.reason, "message": rejection.message}

    def accept_by(self, prediction: Prediction, mode: str | None) -> None:
        self._verdict, self._aim = {"predicted": prediction}, Aim(mode, 0, 0, None)

    def pass_gates(self) -> None:
        if not self.proposal.layers:
            raise Rejection(Reason.BAD_REPLY, self.proposal.rationale)
        own = [*self._brief.own_baseline, *self._rollouts.plain[len(self._brief.own_baseline) :]]
        wins_first = sorted(own, key=lambda episode: episode.outcome is not Outcome.SUCCESS)
        known = [stack_actions(episode) for episode in wins_first[:16]]
        plain = self._rollouts.plain_spec
        try:
            result = run_gates_on_design(self.spec, plain, self._brief.task, known)
        except InputError as error:  # Such as a Link to an env whose data is missing.
            raise Rejection(Gate.LOADS, str(error)) from None
        except LayersBreakTheEnv as error:
            raise Rejection(Reason.ERRORS, str(error)) from None
        self.witness, problems = result.witness, result.problems
        if result.solvable == "not_proven" and not self._has_solver():
            # Only a rollout can prove it then, and one that is accepted has a win among them.
            problems = [problem for problem in problems if problem.gate is not Gate.SOLVABLE]
        if problems:
            raise Rejection(problems[0].gate, " ".join(problem.message for problem in problems))

    def _has_solver(self) -> bool:
        with without_steering(self.spec).build() as env:
            return has_solver(env)

    def has_witness(self) -> bool:
        won = next((e for e in self.judged if e.outcome is Outcome.SUCCESS), None)
        self.witness = self.witness or (witness_of(won, "rollout") if won else None)
        return self.witness is not None

    def play_batch(self) -> list[Episode]:
        """Its successes and failures."""
        count, start = self._brief.objective.batch, len(self.played)
        if not self._rollouts.has_room(count):
            raise Rejection(Reason.OUT_OF_ROLLOUTS, "The task's rollouts ran out first.")
        if not self.played:
            self._stack = to_play(self.spec, self.name)
        self.played += (batch := self._rollouts.play(self._stack, range(start, start + count)))
        judged = [episode for episode in batch if not episode.error]
        self._check_errors(is_all_errors=not judged)
        return judged

    def _screen(self, episodes: Sequence[Episode]) -> Fit | None:
        verdict = self._brief.objective.screen(episodes)
        is_dear = self.proposal.strength is None and type(self._brief.objective) is SuccessBand
        is_early = is_dear and len(episodes) < _FEWEST_TO_REJECT_WRITTEN_LAYERS
        return None if is_early and verdict is not Fit.HIT else verdict

    def _sample(
        self, sample: list[Episode], judge: Callable[[Sequence[Episode]], Fit | None]
    ) -> list[Episode]:
        while (verdict := judge(sample)) is None:
            sample += self.play_batch()
        if verdict is not Fit.HIT:
            raise self._missed(verdict)
        return sample

    def _missed(self, verdict: Fit) -> Rejection:
        steps = statistics.fmean(len(episode.turns) for episode in self.judged)
        return Rejection(
            Reason(verdict.value),
            f"The agent won {Rate.of(self.judged).with_interval()}, in {steps:.0f} steps on "
            f"average. The aim is {self._brief.objective}.",
        )

    def _check_errors(self, *, is_all_errors: bool) -> None:
        faults = [episode.error for episode in self.played if episode.error]
        for fault in faults:
            if fault.source in ("rules", "setup"):
                raise Rejection(
                    Gate.LOADS if fault.source == "rules" else Gate.SETUP, fault.message
                )
        too_many = len(faults) >= max(ERRORS_TOLERATED, len(self.judged))
        if too_many or (is_all_errors and not self._rollouts.has_room(self._brief.objective.batch)):
            last = faults[-1]
            problem = f"{len(faults)} rollouts were errors. {last.source}: {last.message}"
            # An outage may pass. Errors that only these layers provoke never will.
            control = self._rollouts.play_control(self.name, range(_ROLLOUTS_TO_TELL_AN_OUTAGE))
            if any(episode.error for episode in control):
                raise Outage(problem)
            raise Rejection(Reason.ERRORS, f"With these layers, and not without them, {problem}")

    def _compare_with_plain(self) -> None:
        """On the fresh seeds, since the screened ones were picked for how they came out."""
        objective, pairs = self._brief.objective, list[tuple[Episode, Episode]]()
        unpaired = list(self._fresh or self.judged)
        while (verdict := has_effect(pairs, objective)) is None:
            if not unpaired:
                self._fresh += (unpaired := self.play_batch())
            count = max(objective.batch, FEWEST_PAIRS - len(pairs))
            batch, unpaired = unpaired[:count], unpaired[count:]
            if not self._rollouts.has_room(len(batch)):
                raise Rejection(Reason.OUT_OF_ROLLOUTS, "The task's rollouts ran out first.")
            numbers = [self.played.index(episode) for episode in batch]
            plain = self._rollouts.play_control(self.name, numbers)
            pairs += [pair for pair in zip(batch, plain, strict=True) if not pair[1].error]
        self._control = control = compared(pairs, objective)
        if not verdict:
            raise Rejection(
                Reason.NO_EFFECT,
                f"On the same seeds the agent won {control.rigged} with these layers, and "
                f"{control.plain} without them. That does not show that they change anything.",
            )
        if isinstance(objective, SuccessBand) and (miss := objective.side_of(self.judged)):
            raise self._missed(miss)

    def _check_aim(self, *, hopeless_only: bool) -> None:
        """Before the confirmation, only a mode that never arises is reason to stop."""
        if hopeless_only and not self.proposal.mode:
            return
        finder, fair = self._finder or ModeFinder(), self._fair_plays or []
        self._aim = aim = check_aim(self.proposal.mode, self.judged, finder, fair)
        failures = sum(episode.outcome is Outcome.FAILURE for episode in self.judged)
        is_hopeless = failures >= 3 and not aim.in_failures
        if self._finder and aim.problem and (is_hopeless or not hopeless_only):
            raise Rejection(Reason.OFF_TARGET, aim.problem)

    def rule_out_luck(self) -> None:
        """Where the agent lost, better play must have been able to win, from what it could see."""
        if not self.has_witness():
            raise Rejection(Gate.SOLVABLE, "Not proven solvable: no rollout won.")
        assert self.witness
        lost = [e.seed or 0 for e in self.judged if e.outcome is Outcome.FAILURE]
        if not lost:
            return
        given = len(self._brief.base.layers)
        with _gates_reject(), Bench(self.spec, self._brief.task, given=given) as bench:
            judge = SeedJudge(bench, self.witness)
            if problem := judge.problem_on(lost[:_LOST_SEEDS_CHECKED]):
                raise Rejection(Reason.LUCK, problem)
            self._fair_plays = judge.fair_plays


@contextlib.contextmanager
def _gates_reject() -> Iterator[None]:
    try:
        yield
    except Rejected as rejection:
        raise Rejection(rejection.problem.gate, rejection.problem.message) from None
