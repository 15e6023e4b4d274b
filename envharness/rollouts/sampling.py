"""Which tasks a run plays."""

import itertools
import random
from collections import defaultdict
from collections.abc import Sequence

from envharness.core.env import Env
from envharness.core.errors import InputError, unknown
from envharness.core.protocols import HasCases
from envharness.core.seeds import derive_seed


def choose_tasks(env: Env, tasks: int | Sequence[str] | None, seed: int) -> list[str]:
    """All tasks, the named ones, or a seeded sample that takes from each task type in turn."""
    known = env.tasks()
    if not known:
        raise InputError(f"{env!r} has no tasks.")
    if not all(isinstance(task, str) for task in known) or len(set(known)) < len(known):
        raise InputError(f"The task ids of {env!r} must be different strings. Correct its tasks().")
    if tasks is None:
        return known
    if not isinstance(tasks, int):
        named = list(dict.fromkeys([tasks] if isinstance(tasks, str) else tasks))
        for task in sorted(set(named) - set(known)):
            env.task_type(task)  # An env may have a better message of its own.
            raise unknown("task", task, known)
        return named
    if tasks < 1:
        raise InputError(f"--tasks must be at least 1, not {tasks}.")
    rng = random.Random(derive_seed("tasks", seed))
    by_type = defaultdict(list)
    for task in rng.sample(sorted(known), len(known)):
        by_type[env.task_type(task)].append(task)
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_type.values()))
    ordered = [task for task in in_turn if task is not None]
    if isinstance(base := env.unwrapped, HasCases):  # A problem's cases stay together.
        cases, offered = (case for task in ordered for case in base.cases(task)), set(known)
        ordered = list(dict.fromkeys(case for case in cases if case in offered))
    return ordered[:tasks]
