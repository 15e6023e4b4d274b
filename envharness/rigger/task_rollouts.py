"""The agent's rollouts for a rig: stored as they finish, never played twice, within the budget."""

from collections.abc import Sequence

from envharness.agents.spec import AgentSpec
from envharness.core.errors import BudgetSpent, EnvHarnessError
from envharness.core.records import Episode
from envharness.core.seeds import derive_seed
from envharness.layers.spec import StackSpec
from envharness.rigger.difficulty import RatePrior
from envharness.rigger.objectives import Fit, SuccessBand, wins
from envharness.rigger.records import Brief
from envharness.rollouts.jobs import Job, Shared, StackToPlay
from envharness.rollouts.stages import StageRunner

ERRORS_TOLERATED = 8
_SURE = 0.88
_FEWEST_TO_CALL_IN_BAND, _MOST_PLAIN = 12, 40
_SURE_IF_THRIFTY, _MOST_PLAIN_IF_THRIFTY = 0.75, 16
_SURE_AT_THE_LIMIT = 0.6


class Outage(EnvHarnessError):
    """Too many of a task's rollouts were errors that are no fault of any layer."""


def to_play(spec: StackSpec, name: str) -> Shared[StackToPlay]:
    return Shared(StackToPlay(spec.builder(), spec.env.name, name))


class Rollouts:
    def __init__(self, runner: StageRunner, agent: AgentSpec, seed: int) -> None:
        self._runner, self._agent, self._seed = runner, runner.share(agent), seed

    def job(self, stack: Shared[StackToPlay], task: str, number: int, seeds_of: str = "") -> Job:
        """Each stack has seeds of its own, unless it takes those of the stack named `seeds_of`."""
        seed = derive_seed("trial", self._seed, seeds_of or stack.value.name)
        return Job.rollout(stack, self._agent, task, number, seed)

    def play(self, jobs: Sequence[Job]) -> list[Episode]:
        """In order."""
        episodes = self._runner.episodes_of(jobs)
        if len(episodes) < len(jobs):
            raise BudgetSpent(self._runner.account.stopped)
        return episodes


class TaskRollouts:
    """All that is played of one task, out of one allowance."""

    def __init__(self, rollouts: Rollouts, brief: Brief, allowance: int) -> None:
        self._rollouts, self._brief, self._allowance = rollouts, brief, allowance
        self.plain_spec = brief.base.model_copy(update={"task": brief.task})
        self.played: list[Episode] = []
        self.plain = [] if brief.is_from_logs else brief.own_baseline
        """The plain task's successes and failures, from the baseline and from controls."""
        self._plain_stack = to_play(self.plain_spec, f"{self.plain_spec.file_name()}-plain")
        self._plain_count = 0

    def has_room(self, count: int) -> bool:
        return len(self.played) + count <= self._allowance

    def play(
        self, stack: Shared[StackToPlay], numbers: Sequence[int], seeds_of: str = ""
    ) -> list[Episode]:
        jobs = [self._rollouts.job(stack, self._brief.task, n, seeds_of) for n in numbers]
        self.played += (episodes := self._rollouts.play(jobs))
        return episodes

    def play_control(self, of: str, numbers: Sequence[int]) -> list[Episode]:
        """The plain task, on the seeds of those rollouts of the stack that is named `of`."""
        episodes = self.play(to_play(self.plain_spec, f"{of}-control"), numbers, seeds_of=of)
        self.plain += [episode for episode in episodes if not episode.error]
        return episodes

    def is_in_band(self, prior: RatePrior, *, is_thrifty: bool, may_play: bool) -> bool:
        """Whether the plain task meets the objective. It is played until that is clear.

        `is_thrifty` asks for less certainty. It suits a large rig with a proved design, which lands
        a task in the band even if it was there already.
        """
        batch = self._brief.objective.batch
        step = batch // 2 if is_thrifty else batch
        while (verdict := self._placed(prior, is_thrifty)) is None:
            if not (may_play and self.has_room(step)):
                return False
            self._play_plain(step)
        return verdict

    def _placed(self, prior: RatePrior, is_thrifty: bool) -> bool | None:
        objective, count = self._brief.objective, len(self.plain)
        if not isinstance(objective, SuccessBand):
            verdict = objective.screen(self.plain)
            if verdict is None or (verdict is Fit.HIT and count < _FEWEST_TO_CALL_IN_BAND):
                return None
            return verdict is Fit.HIT
        sure = _SURE_IF_THRIFTY if is_thrifty else _SURE
        most = _MOST_PLAIN_IF_THRIFTY if is_thrifty else _MOST_PLAIN
        chance = prior.chance_within(objective.low, objective.high, wins(self.plain), count)
        if count and chance <= 1 - sure:
            return False
        if chance >= sure and count >= _FEWEST_TO_CALL_IN_BAND * most / _MOST_PLAIN:
            return True
        if count < most and len(self.played) < self._allowance // 4:  # The rest is for designs.
            return None
        return chance >= _SURE_AT_THE_LIMIT

    def _play_plain(self, count: int) -> None:
        numbers = range(self._plain_count, self._plain_count + count)
        self._plain_count += count
        self.plain += [e for e in self.play(self._plain_stack, numbers) if not e.error]
        faults = [episode.error for episode in self.played if episode.error]
        if len(faults) >= max(ERRORS_TOLERATED, len(self.plain)):
            last = faults[-1]
            raise Outage(f"{len(faults)} rollouts were errors. {last.source}: {last.message}")
