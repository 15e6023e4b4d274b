"""`Curriculum`: the weights that `evolve` draws by, for any trainer to ask and report to."""

import contextlib
import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from envharness.core.documents import validated
from envharness.core.env import Env
from envharness.core.errors import InputError, unknown
from envharness.core.records import Episode, Outcome
from envharness.core.seeds import derive_seed
from envharness.evolution.curriculum_file import CurriculumFile, Entry, Event, Header, Settings
from envharness.evolution.curriculum_tasks import Tasks, curriculum_tasks
from envharness.evolution.weights import ORIGINAL, Group, Weigher
from envharness.layers.spec import StackSpec
from envharness.layers.stack_set import PortableTable, StackSet, TaskTable, distinct_stacks
from envharness.rollouts.lineups import Source


class Curriculum:
    """Chooses what a trainer plays next: the tasks most likely to give both a win and a loss.

    A task that is mastered retires. With a file, every process that opens that file, or unpickles
    this object, shares one curriculum. Without one, a pickle is a copy that goes its own way.

    Args:
        source: A rig, a folder of stacks, a stack file, an env's name, module:Class or a live env.
        original: The untouched tasks, which keep at least `1 - share` of the draws. By default a
            rig has those that it was given, and other sources have none. False leaves them out.
            An env, given as `source` is, brings all of its tasks. Their ids are `original/TASK`.
        tasks: The ids of the tasks of `source` to draw from. By default, all.
        path: A .jsonl file to keep it in. If that holds this curriculum already, it goes on.
        group_size: How many rollouts the trainer plays of each draw.
        groups_per_batch: How many draws make one update.
        share: The most that the tasks of `source` get of the draws, beside original tasks.
        mastered: The success rate at which a task retires.
        seed: Decides the draws.

    Raises:
        InputError: A setting is out of range, or `path` holds something else.

    Examples:
        >>> import envharness as eh
        >>> curriculum = eh.Curriculum("migration", tasks=["train-0001", "train-0002"])
        >>> task, seed = curriculum.draw()
        >>> curriculum.report("train-0001", [True] * 8)
        >>> curriculum.weights()
        {'train-0002': 1.0}
    """

    def __init__(
        self,
        source: Source,
        *,
        original: Source | bool | None = None,
        tasks: Sequence[str] | None = None,
        path: str | Path | None = None,
        group_size: int = 8,
        groups_per_batch: int = 8,
        share: float = 0.5,
        mastered: float = 0.9,
        seed: int = 0,
    ) -> None:
        given = {"group_size": group_size, "groups_per_batch": groups_per_batch, "seed": seed}
        settings = validated(Settings, given | {"share": share, "mastered": mastered}, "Curriculum")
        self._begin(curriculum_tasks(source, original, tasks), settings)
        if path is not None:
            self._start_or_resume(CurriculumFile(Path(path)))

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Go on with a curriculum that has a file. The file holds its stacks too.

        Args:
            path: What was given as `path`, or to `save`.
        """
        file = CurriculumFile(Path(path))
        header = file.read_header()
        stacks = [validated(StackSpec, stack, f"{path}, line 1") for stack in header.stacks]
        table = {name: (stacks[entry.stack], entry.task) for name, entry in header.tasks.items()}
        kin = {name: entry.kin for name, entry in header.tasks.items()}
        curriculum = cls.__new__(cls)
        curriculum._begin(Tasks(PortableTable(table), kin), header.settings)
        curriculum._file = file
        curriculum._catch_up()
        return curriculum

    def save(self, path: str | Path) -> None:
        """Write it to a file, and keep it there from now on.

        Args:
            path: A .jsonl file. Only a curriculum is replaced.
        """
        file, header = CurriculumFile(Path(path)), self._header()
        file.check_is_free()
        with self._up_to_date():
            if self._file and self._file.path.resolve() == file.path.resolve():
                return
            file.write(header, self._events)
            self._keep_in(file)

    @property
    def path(self) -> Path | None:
        """Its file, if it has one."""
        return self._file.path if self._file else None

    @property
    def groups(self) -> int:
        """How many groups have been reported."""
        with self._up_to_date():
            return len(self._groups)

    def env(self) -> Env:
        """A new env that plays every task that can be drawn. Close it when you are done."""
        return StackSet(self._tasks.table)

    def draw(self, key: str | int | None = None) -> tuple[str, int]:
        """The task and the seed of the next group.

        Args:
            key: Names the group, where each of its rollouts must ask for itself. The first to ask
                draws, and all others with that key get the same.
        """
        key = None if key is None else str(key)
        with self._up_to_date():
            if key is not None and key in self._draws_by_key:
                return self._draws_by_key[key]
            rng = random.Random(derive_seed("curriculum", self._settings.seed, self._draw_count))
            tasks, weights = zip(*sorted(self._current_weights().items()), strict=True)
            [task] = rng.choices(tasks, weights)
            seed = rng.getrandbits(31)
            self._record(Event(task=task, seed=seed, key=key))
            return task, seed

    def report(
        self, task: str, outcomes: Iterable[bool | Episode | None], seed: int | None = None
    ) -> None:
        """Tell it how a group went.

        Args:
            task: The group's task.
            outcomes: For each rollout: whether it won, None if it was an error, or its `Episode`.
                Errors are left out.
            seed: The group's seed. Reports of one task and seed make one group, so that each
                rollout can report for itself.
        """
        if task not in self._tasks.table:
            raise unknown("task", task, self._tasks.table)
        if isinstance(outcomes, Episode) or not isinstance(outcomes, Iterable):
            raise InputError("report takes a list of outcomes, one for each rollout.")
        known = [won for won in map(_has_won, outcomes) if won is not None]
        event = validated(Event, {"task": task, "seed": seed, "outcomes": known}, "report")
        if known:
            with self._up_to_date():
                self._record(event)

    def weights(self) -> dict[str, float]:
        """Each task's chance of being drawn next. Those that have retired are left out."""
        with self._up_to_date():
            return dict(self._current_weights())

    def _begin(self, tasks: Tasks, settings: Settings) -> None:
        self._tasks, self._settings = tasks, settings
        self._file: CurriculumFile | None = None
        self._thread_lock = threading.Lock()
        self._forget()

    def _forget(self) -> None:
        self._events: list[Event] = []
        self._draw_count = 0
        self._draws_by_key: dict[str, tuple[str, int]] = {}
        self._groups: list[Group] = []
        self._outcomes_by_draw: dict[tuple[str, int], list[bool]] = {}
        self._weights: dict[str, float] | None = None

    def _start_or_resume(self, file: CurriculumFile) -> None:
        header = self._header()
        file.check_is_free()
        with file.locked():
            if not file.path.exists() or not file.path.stat().st_size:
                file.write(header, [])
            elif (stored := file.read_header()) != header:
                what = "settings" if stored.settings != header.settings else "tasks or stacks"
                raise InputError(
                    f"{file.path} holds a curriculum with other {what}. Go on with that one by "
                    "Curriculum.open, or choose another path."
                )
            self._keep_in(file)

    def _keep_in(self, file: CurriculumFile) -> None:
        file.read_header()
        self._file = file
        self._forget()
        self._catch_up()

    def _header(self) -> Header:
        stacks = distinct_stacks(self._tasks.table)
        places = {id(stack): place for place, stack in enumerate(stacks)}
        tasks = {
            name: Entry(stack=places[id(stack)], task=task, kin=self._tasks.kin[name])
            for name, (stack, task) in self._tasks.table.items()
        }
        plain = [stack.bare().as_file_data() for stack in stacks]
        data = [stack.model_dump(mode="json", exclude_defaults=True) for stack in plain]
        return Header(settings=self._settings, tasks=tasks, stacks=data)

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[None]:
        """With all that other processes have done, and with none of them doing more."""
        with self._thread_lock, self._file.locked() if self._file else contextlib.nullcontext():
            self._catch_up()
            yield

    def _catch_up(self) -> None:
        for event in self._file.new_events() if self._file else ():
            if event.task not in self._tasks.table:
                raise InputError(f"{self.path} is damaged: it has no task {event.task!r}.")
            self._apply(event)

    def _record(self, event: Event) -> None:
        if self._file:
            self._file.append(event)
            self._catch_up()
        else:
            self._apply(event)

    def _apply(self, event: Event) -> None:
        self._events.append(event)
        task, seed = event.task, event.seed
        if event.outcomes is None:
            self._draw_count += 1
            if event.key is not None and seed is not None:
                self._draws_by_key[event.key] = task, seed
            return
        self._weights = None
        if seed is not None and (task, seed) in self._outcomes_by_draw:
            self._outcomes_by_draw[task, seed].extend(event.outcomes)
            return
        outcomes = list(event.outcomes)
        self._groups.append(Group(ORIGINAL if self._is_original(task) else task, task, outcomes))
        if seed is not None:
            self._outcomes_by_draw[task, seed] = outcomes

    def _is_original(self, task: str) -> bool:
        return self._tasks.kin[task] is None

    def _current_weights(self) -> dict[str, float]:
        if self._weights is None:
            kin = {task: kin for task, kin in self._tasks.kin.items() if kin is not None}
            weigher = Weigher(kin, **self._settings.model_dump(exclude={"seed"}))
            if originals := list(filter(self._is_original, self._tasks.table)):
                weights = weigher.with_original(self._groups)
                each = weights.pop(ORIGINAL) / len(originals)
                self._weights = dict.fromkeys(originals, each) | weights
            else:
                self._weights = weigher.without_original(self._groups)
        return self._weights

    def __getstate__(self) -> dict[str, Any]:
        events = [] if self._file else list(self._events)
        return {"parts": (self._tasks, self._settings), "path": self.path, "events": events}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._begin(*state["parts"])
        if state["path"]:
            self._keep_in(CurriculumFile(state["path"]))
        for event in state["events"]:
            self._apply(event)

    def __repr__(self) -> str:
        place = f", path={str(self.path)!r}" if self.path else ""
        return f"Curriculum({len(self._tasks.table)} tasks{place})"


def table_of(curriculum: Curriculum) -> TaskTable:
    return curriculum._tasks.table


def _has_won(outcome: Any) -> bool | None:
    if isinstance(outcome, Episode):
        return {Outcome.SUCCESS: True, Outcome.FAILURE: False}.get(outcome.outcome)
    if outcome is None:
        return None
    if outcome in (0, 1):  # Also a reward of 0.0 or 1.0, and numpy's or torch's.
        return bool(outcome)
    raise InputError(
        f"An outcome is True, False, None for an error, or an Episode, not {outcome!r:.60}. "
        "Report whether each rollout won, and not its shaped reward."
    )
