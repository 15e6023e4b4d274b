"""What a rig starts from: a diagnosis, and the episodes that designers will be shown."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from envharness.core.errors import InputError
from envharness.core.records import Episode, Finding, Outcome
from envharness.core.seeds import derive_seed
from envharness.diagnosis.diagnoser import Diagnoser
from envharness.rigger.mirror.components import is_mirrored
from envharness.rigger.plan import RigPlan
from envharness.rigger.records import Brief
from envharness.rigger.targeting import targets_among

_EPISODES_KEPT = 16
_JUDGED = (Outcome.SUCCESS, Outcome.FAILURE)


@dataclass(frozen=True)
class Evidence:
    targets: list[Finding]
    by_task: dict[str, list[Episode]]
    stand_ins: list[Episode]
    """For a task that has no episode of its own."""
    is_from_logs: bool = False
    left_out: Sequence[str] = ()
    """What of the logs was not read, in sentences."""

    @classmethod
    def of_baseline(cls, episodes: Iterable[Episode], env: str) -> Self:
        diagnoser, by_task = Diagnoser(env), defaultdict[str, list[Episode]](list)
        # In the order of their ids, so that the number of workers cannot change a result.
        ordered = sorted(episodes, key=lambda episode: episode.id)
        for episode, _ in diagnoser.reading(ordered):
            if episode.outcome in _JUDGED:
                by_task[episode.task].append(episode)
        stand_ins = [group[0] for group in by_task.values()][:_EPISODES_KEPT]
        return cls(targets_among(diagnoser.findings()), dict(by_task), stand_ins)

    @classmethod
    def of_dump(
        cls, episodes: Iterable[Episode], env: str, wanted: Collection[str], count: int, seed: int
    ) -> Self:
        """In one pass, keeping episodes only for a seeded sample of `count` of the tasks wanted."""
        diagnoser, by_task = Diagnoser(env), defaultdict[str, list[Episode]](list)
        lots: dict[str, int] = {}
        stand_ins: list[Episode] = []
        for episode, _ in diagnoser.reading(episodes):
            if episode.outcome not in _JUDGED:
                continue
            if len(stand_ins) < _EPISODES_KEPT:
                stand_ins.append(episode)
            task = episode.task
            if task in wanted and len(by_task[task]) < _EPISODES_KEPT:
                by_task[task].append(episode)
                lots[task] = derive_seed("from", seed, task)
                if len(lots) > count:  # A task that loses its place can never win one back.
                    last = max(lots, key=lots.__getitem__)
                    del lots[last], by_task[last]
        if not stand_ins:
            raise InputError(
                "No episode of --from is a success or a failure, so there is nothing to diagnose. "
                "If the records hold an outcome, name it with --success."
            )
        sample = {task: by_task[task] for task in sorted(lots, key=lots.__getitem__)}
        return cls(targets_among(diagnoser.findings()), sample, stand_ins, is_from_logs=True)

    def brief(self, plan: RigPlan, task: str, task_type: str) -> Brief:
        episodes = self.by_task.get(task) or self.stand_ins
        ids = {episode.id for episode in episodes}
        own_first = sorted(self.targets, key=lambda finding: ids.isdisjoint(finding.episodes))
        return Brief(
            plan.base,
            task,
            task_type,
            own_first,
            episodes,
            plan.objective,
            plan.components,
            mirrored=[component.name for component in plan.components if is_mirrored(component)],
            is_from_logs=self.is_from_logs,
            max_designs=plan.max_attempts,
        )
