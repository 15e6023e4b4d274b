"""Which tasks a run plays."""

import itertools
import logging
import random
from collections import defaultdict
from collections.abc import Sequence

from envharness.core.env import Env, layers_of
from envharness.core.errors import InputError, unknown
from envharness.core.protocols import HasCases, ScreensTasks
from envharness.core.seeds import derive_seed
from envharness.core.text import counted
from envharness.layers.stack_set import StackSet


def choose_tasks(env: Env, tasks: int | Sequence[str] | None, seed: int) -> list[str]:
    """All tasks, the named ones, or a seeded sample that takes from each task type in turn."""
    chosen, notes = screened_tasks(env, tasks, seed)
    for note in notes:
        logging.getLogger(__name__).warning("%s", note)
    return chosen


def screened_tasks(
    env: Env, tasks: int | Sequence[str] | None, seed: int
) -> tuple[list[str], list[str]]:
    """The chosen tasks, and notes that name any that the env left out. A sample keeps its size."""
    candidates = _candidates(env, tasks, seed)
    size = tasks if isinstance(tasks, int) else None
    if not isinstance(base := _owner_of_tasks(env), ScreensTasks):
        return candidates[:size], []
    chosen: list[str] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for task in candidates:
        if len(chosen) == size:
            break
        if reason := base.why_left_out(task):
            left_out[reason].append(task)
        else:
            chosen.append(task)
    notes = [
        f"Left out {counted(len(ids), 'task')}, since {reason}: {', '.join(ids)}."
        for reason, ids in left_out.items()
    ]
    if notes and not chosen:
        raise InputError(f"{' '.join(notes)} Choose other tasks.")
    return chosen, notes


def _owner_of_tasks(env: Env) -> Env:
    """A set of stacks has task ids of its own, which the env below it does not know."""
    first = layers_of(env)[0]
    return first if isinstance(first, StackSet) else env.unwrapped


def _candidates(env: Env, tasks: int | Sequence[str] | None, seed: int) -> list[str]:
    """For a sample, every task, in the order that it takes them."""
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
    if isinstance(base := _owner_of_tasks(env), HasCases):  # A problem's cases stay together.
        cases, offered = (case for task in ordered for case in base.cases(task)), set(known)
        ordered = list(dict.fromkeys(case for case in cases if case in offered))
    return ordered
