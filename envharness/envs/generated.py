"""What the two embedded envs share: numbered tasks, played through an API that answers in JSON."""

import copy
import json
from abc import abstractmethod
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError, InputError, ToolError, unknown
from envharness.core.records import Action, Observation, Step, Tool

NOT_SUBMITTED = "The agent did not submit."
_SPLIT_SIZES = {"train": 1000, "test": 200}


class TaskApi(Protocol):
    """One episode's whole state. A deep copy is a snapshot."""

    task_id: str
    submitted: bool

    def call(self, action: Action, *, is_first: bool) -> dict[str, Any]: ...

    def close(self) -> None: ...


Api = TypeVar("Api", bound=TaskApi)


class GeneratedEnv(Env, Generic[Api]):
    splits: ClassVar = tuple(_SPLIT_SIZES)
    no_effect_text = "Error: the service is unavailable. Try again."
    _tools: ClassVar[list[Tool]]
    _kinds: ClassVar[tuple[str, str]]
    """The type of most tasks, and that of every third."""

    def __init__(self, split: str = "train") -> None:
        if split not in self.splits:
            raise unknown(f"{type(self).__name__.lower()} split", split, self.splits)
        self.split = split
        self._tasks = [f"{split}-{number:04}" for number in range(_SPLIT_SIZES[split])]
        self._api: Api | None = None
        self._text = self._goal = ""
        self._plan: list[Action] | None = None

    @abstractmethod
    def _start(self, task: str, seed: int) -> tuple[Api, str]:
        """A new API, and the task's statement."""

    @abstractmethod
    def _new_plan(self) -> list[Action]: ...

    def tasks(self) -> list[str]:
        return list(self._tasks)

    def task_type(self, task: str) -> str:
        if task not in self._tasks:
            raise InputError(
                f"The {self.split} split of {type(self).__name__.lower()} has no task {task!r}. "
                f"Its tasks are {self._tasks[0]} to {self._tasks[-1]}; the splits are "
                f"{', '.join(self.splits)}."
            )
        return self._kinds[is_begun(task)]

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        task = self.resolve_task(task)
        self.task_type(task)
        self.close()
        self.steps_taken = 0
        self._api, self._goal = self._start(task, seed)
        self._text = self._goal
        return self.observe()

    @property
    def _live(self) -> Api:
        if self._api is None:
            raise EnvHarnessError("Call reset() first.")
        return self._api

    def step(self, action: Action | str) -> Step:
        action = Action.of(action)
        # Following the plan keeps it good, which spares a solver that is asked at every step.
        is_first = self.steps_taken == 0
        follows_plan = self._plan and self._plan[0] == action and not is_first
        self._plan = self._plan[1:] if self._plan and follows_plan else None
        try:
            self._text, refused = json.dumps(self._live.call(action, is_first=is_first)), False
        except ToolError as refusal:
            self._text, refused = f"Error: {refusal}", True
        submitted, out_of_steps = self._live.submitted, self.count_step()
        return Step(
            observation=self.observe(),
            reward=float(submitted and not refused and self.score().success),
            terminated=submitted,
            truncated=out_of_steps and not submitted,
            refused=refused,
        )

    def observe(self) -> Observation:
        return Observation(text=self._text, goal=self._goal, tools=self._tools)

    def close(self) -> None:
        if self._api:
            self._api.close()
        self._api = self._plan = None

    def solve(self) -> list[Action] | None:
        if self._live.submitted:
            return [] if self.score().success else None
        self._plan = self._plan or self._new_plan()
        return list(self._plan)

    def snapshot(self) -> object:
        return copy.deepcopy(self._live), self._text, self._goal, self.steps_taken

    def restore(self, snapshot: Any) -> None:
        self.close()
        api, self._text, self._goal, self.steps_taken = snapshot
        self._api = copy.deepcopy(api)
        self.resolve_task(api.task_id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(split={self.split!r})"


def is_begun(task_id: str) -> bool:
    """Every third task starts from someone else's unfinished work."""
    return int(task_id.rsplit("-", 1)[1]) % 3 == 2
