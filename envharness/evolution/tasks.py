"""The tasks that `evolve` trains on, and those that it evaluates on. No task does both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from envharness.core.errors import InputError
from envharness.evolution.config import Evaluating
from envharness.experiments.tasks import TaskSet, reachable, refuse_overlap, same_tasks
from envharness.layers.spec import StackSpec
from envharness.rollouts.lineups import with_options
from envharness.rollouts.sampling import choose_tasks

HELD_OUT = "held out"
_MOST_HELD_OUT = 100
_ONE_IN = 5


@dataclass(frozen=True)
class TaskSets:
    training: TaskSet
    evaluations: dict[str, TaskSet]
    rollouts: dict[str, int]
    reserved: frozenset[str]
    """The tasks of the training split that evaluate."""

    def leaks(self, stack: StackSpec) -> bool:
        """A Link may lead to any task, and so to one that evaluates."""
        own = self.training.stack.env
        for part in stack.parts()[1:]:
            barred = self.reserved if part.env == own else self._evaluated()
            if part.env.name == own.name and not barred.isdisjoint(reachable(part)):
                return True
        return False

    def also_under(self, change: Callable[[StackSpec], StackSpec], label: str) -> "TaskSets":
        """Each evaluation is made a second time, on its stack as changed."""
        evaluations, rollouts = dict(self.evaluations), dict(self.rollouts)
        for name, chosen in self.evaluations.items():
            evaluations[f"{name}, {label}"] = TaskSet(change(chosen.stack), chosen.tasks)
            rollouts[f"{name}, {label}"] = self.rollouts[name]
        return replace(self, evaluations=evaluations, rollouts=rollouts)

    def _evaluated(self) -> frozenset[str]:
        return frozenset(task for chosen in self.evaluations.values() for task in chosen.tasks)


def choose_task_sets(
    base: StackSpec, tasks: int | Sequence[str] | None, sets: Mapping[str, Evaluating], seed: int
) -> TaskSets:
    """With no `sets`, a fifth of the tasks are held out. Those that evaluate ignore `seed`."""
    with base.build() as env:
        offered = TaskSet(base, choose_tasks(env, None, seed))
        sets = sets or {HELD_OUT: _held_out(len(offered.tasks))}
        evaluations, shared = {}, {}
        for name, part in sets.items():
            with (stack := with_options(base, part.split, part.options)).build() as evaluated:
                evaluations[name] = TaskSet(stack, choose_tasks(evaluated, part.tasks, 0))
                on_both = TaskSet(base, list(set(offered.tasks) & set(evaluations[name].tasks)))
                shared[name] = same_tasks(on_both, stack, evaluated)
        left_out = {task for name in sets if sets[name].held_out for task in shared[name]}
        size = tasks if isinstance(tasks, int) and tasks > 0 else None
        # A sample is the start of a longer one, so leaving tasks out keeps its size.
        wanted = choose_tasks(env, size + len(left_out) if size else tasks, seed)
    training = [task for task in wanted if task not in left_out][:size]
    for name in sets:
        refuse_overlap(name, shared[name].intersection(training), "are training tasks")
    if not training:
        raise InputError("Evaluation leaves no task to train on. Evaluate on fewer.")
    rollouts = {name: part.rollouts for name, part in sets.items()}
    reserved = frozenset(task for tasks in shared.values() for task in tasks)
    chosen = TaskSets(TaskSet(base, training), evaluations, rollouts, reserved)
    if chosen.leaks(base):
        raise InputError(
            "The stack has a Link that may lead to a task that evaluates. Name the Link's task, or "
            "evaluate on another split."
        )
    return chosen


def _held_out(tasks: int) -> Evaluating:
    if tasks < _ONE_IN:
        raise InputError(
            f"With under {_ONE_IN} tasks, none can be held out. Give the env more, or name one of "
            "its splits with --evaluate."
        )
    return Evaluating(tasks=min(_MOST_HELD_OUT, tasks // _ONE_IN), held_out=True)
