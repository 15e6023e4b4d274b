"""What another trainer plays: the tasks of an env or a rig in turn, or a curriculum's draws."""

import functools
import random
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from envharness.core.errors import InputError, unknown
from envharness.core.records import Episode
from envharness.core.registry import import_module
from envharness.core.seeds import derive_seed
from envharness.evolution.curriculum import Curriculum, table_of
from envharness.evolution.curriculum_file import SUFFIX
from envharness.rollouts.lineups import Source, tasks_of

TrainingSource = Source | Curriculum
ROW_NAME = "envharness"
"""What a row calls our env in SkyRL, and our agent loop in verl."""


class TaskSource:
    def __init__(
        self, source: TrainingSource, tasks: Sequence[str] | None = None, seed: int = 0
    ) -> None:
        if isinstance(source, str | Path) and Path(source).suffix.lower() == SUFFIX:
            source = Curriculum.open(source)
        if isinstance(source, Curriculum) and tasks is not None:
            raise InputError("A curriculum chooses the tasks. Give `tasks` to the Curriculum.")
        self.curriculum = source if isinstance(source, Curriculum) else None
        self.table = table_of(source) if isinstance(source, Curriculum) else tasks_of(source, tasks)
        self._seed = seed
        self._order = random.Random(seed).sample(list(self.table), len(self.table))

    def in_turn(self, group: int) -> tuple[str, int]:
        """The task and the seed of a group, by its number. Each pass has new seeds."""
        return self._order[group % len(self._order)], derive_seed("group", self._seed, group)

    def of_row(self, info: Mapping[str, Any], key: str | None = None) -> tuple[str, int]:
        """What the `extra_info` of a row from `task_rows` says to play. `key` names its group."""
        if (task := info.get("task")) is not None:
            if task not in self.table:
                raise unknown("task", task, self.table)
            return task, int(info.get("seed") or 0)
        if self.curriculum is None or not (key or info.get("group")):
            raise InputError(
                "A row's extra_info names no task. Make the rows with envharness.task_rows, from "
                "the same env or curriculum that the trainer is given."
            )
        return self.curriculum.draw(key or info["group"])

    def report_row(self, info: Mapping[str, Any], episode: Episode) -> None:
        """A row that names its task, as for validation, is none of the curriculum's business."""
        if self.curriculum and info.get("task") is None:
            self.curriculum.report(episode.task, [episode], episode.seed)

    def check_can_be_shared(self) -> None:
        if self.curriculum and self.curriculum.path is None:
            raise InputError(
                "This trainer plays in several processes, which share a curriculum through its "
                f'file. Give it one: Curriculum(..., path="curriculum{SUFFIX}").'
            )


@functools.cache
def named_source(name: str, imports: tuple[str, ...] = ()) -> TaskSource:
    """Read once in a process, since a trainer makes our adapter anew for each rollout."""
    for module in imports:
        import_module(module)
    return TaskSource(name)


def task_rows(
    source: TrainingSource,
    groups: int | None = None,
    *,
    tasks: Sequence[str] | None = None,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """The dataset for verl or SkyRL: a row for each group. Write it as Parquet.

    A row holds a task and a seed, and the env gives the prompt. A curriculum's rows hold neither,
    since it draws them when the group is played.

    Args:
        source: An env's name, module:Class, a live env, a stack file, a folder of them, a rig, a
            `Curriculum`, or a curriculum's file.
        groups: How many rows. By default, one for each task. Each further pass has new seeds.
        tasks: The ids of the tasks to play. By default, all.
        seed: Decides the order and the seeds.

    Examples:
        >>> import envharness as eh
        >>> rows = eh.task_rows("migration", 4, tasks=["train-0007"])
        >>> len(rows), rows[0]["extra_info"]["task"]
        (4, 'train-0007')
    """
    if groups is not None and groups < 1:
        raise InputError(f"`groups` must be at least 1, not {groups}.")
    plan, rows, batch = TaskSource(source, tasks, seed), [], uuid.uuid4().hex
    plan.check_can_be_shared()
    for index in range(groups or len(plan.table)):
        task, env_seed = plan.in_turn(index)
        info: dict[str, Any] = {"index": index, "task": task, "seed": env_seed, "group": None}
        if plan.curriculum:
            info |= {"task": None, "seed": None, "group": f"{batch}-{index}"}
        names = dict.fromkeys(("data_source", "agent_name", "env_class"), ROW_NAME)
        prompt = [{"role": "user", "content": "The env gives the prompt."}]
        rows.append({**names, "prompt": prompt, "extra_info": info})
    return rows
