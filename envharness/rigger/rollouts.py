"""Rollouts for candidates: stored as they finish, never played twice, and within the budget."""

from collections.abc import Callable

from envharness.agents.spec import AgentSpec
from envharness.core.errors import EnvHarnessError
from envharness.core.records import Episode, Usage
from envharness.core.seeds import derive_seed
from envharness.rollouts.executor import Executor
from envharness.rollouts.jobs import Job, Parcel, World
from envharness.rollouts.store import RunStore
from envharness.rollouts.tally import Budget


class BudgetSpent(EnvHarnessError):
    """The rig stops here, and the same command with a higher limit goes on."""


class Rollouts:
    def __init__(
        self,
        executor: Executor,
        store: RunStore,
        agent: AgentSpec,
        seed: int,
        budget: Budget,
        spent_elsewhere: Callable[[], Usage],
    ) -> None:
        self._executor, self._store, self._agent = executor, store, Parcel(agent)
        self._seed, self._budget, self._spent_elsewhere = seed, budget, spent_elsewhere

    def check_budget(self) -> None:
        if reason := self._budget.exhausted_by(self._store.tally.usage + self._spent_elsewhere()):
            raise BudgetSpent(reason)

    def play(self, world: Parcel[World], task: str, numbers: range) -> list[Episode]:
        """In order. Each stack has seeds of its own, unlike the baseline's or another's."""
        seed = derive_seed("trial", self._seed, world.value.stack)
        jobs = [Job.rollout(world, self._agent, task, number, seed) for number in numbers]
        episodes = {job.id: self._store.earlier(job.id) for job in jobs if self._store.had(job.id)}
        if unplayed := [job for job in jobs if job.id not in episodes]:
            self.check_budget()
            for played in self._executor.play(unplayed):
                self._store.append(played)
                episodes[played.id] = played.episode()
        return [episodes[job.id] for job in jobs]
