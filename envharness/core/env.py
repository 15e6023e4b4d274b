"""`Env`, the one interface, and `Layer`, an env that wraps another."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from envharness.core.errors import InputError
from envharness.core.records import Action, Observation, Score, Step

FREE_STEP = "free_step"
"""In `Step.info`: the step is off the budget. At most `max_steps` of an episode's steps can be."""
LAYER_USAGE = "layer_usage"
"""In `Step.info`: the `Usage` of a layer's own model calls, which the episode pays for."""
_METHODS = ("reset", "step", "observe", "score", "tasks", "task_type", "close")


class Env(ABC):
    """An environment. Write `reset`, `step`, `observe` and `score`; the rest is optional.

    The same task, seed and actions must give the same episode: `check_env` tests that.
    """

    max_steps: int = 50
    """The agent's budget. The episode loop enforces it even if `step` does not."""
    steps_taken: int = 0
    no_effect_text: str = "Nothing happens."
    """What the agent reads when Rules block an action and give no reason."""
    state_doc: str = ""
    """What the keys of `state()` mean, for whoever writes Rules."""
    task: str | None = None
    """The task of the last reset, or the one that a stack file names."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        env = super().__new__(cls)
        # Kept so that a stack can be saved, and built again in a worker.
        env._built_with = (args, kwargs)
        return env

    _built_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _accepting_strings(cls.step)  # type: ignore[method-assign]

    @abstractmethod
    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        """Start `task` afresh. With no task, repeat the last one, or start the first."""

    @abstractmethod
    def step(self, action: Action | str) -> Step:
        """Act. An implementation always receives an `Action`, and marks a bad one `refused`."""

    @abstractmethod
    def observe(self) -> Observation:
        """The present observation, without acting."""

    @abstractmethod
    def score(self) -> Score:
        """The verifier's verdict on the episode so far."""

    def tasks(self) -> list[str]:
        """Stable task ids."""
        return ["default"]

    def task_type(self, task: str) -> str:
        """The family of a task. Samples are spread over these, and reports group by them."""
        return ""

    def state(self) -> dict[str, Any]:
        """What Rules may know: fresh JSON data that holds no answer keys."""
        return {}

    def resolve_task(self, task: str | None) -> str:
        """The task that `reset(task)` means."""
        if task is None and not (task := self._task_id):
            if not (known := self.tasks()):
                raise InputError(f"{self!r} has no tasks.")
            return known[0]
        return task

    _given_task: str | None = None

    @property
    def _task_id(self) -> str | None:
        """`task`, unless the env keeps something of its own under that name."""
        task = self.task
        is_id = isinstance(task, str) and (task == self._given_task or task in self.tasks())
        return task if is_id else self._given_task

    @_task_id.setter
    def _task_id(self, task: str | None) -> None:
        held = self.task
        if held is None or (isinstance(held, str) and held != task and held == self._task_id):
            with contextlib.suppress(AttributeError):  # It is a read-only property.
                self.task = task
        self._given_task = task

    def count_step(self) -> bool:
        """Spend one step of the budget. True if it was the last."""
        self.steps_taken += 1
        return self.steps_taken >= self.max_steps

    def close(self) -> None:  # noqa: B027
        """Release what the env holds. Closing twice is harmless."""

    @property
    def unwrapped(self) -> Env:
        """The base env that is being played now."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        args, kwargs = self._built_with
        shown = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{type(self).__name__}({', '.join(shown)})"


def is_free(step: Step) -> bool:
    """Only a Workspace's answer can be: Rules may write in `info`, but cannot forge one."""
    view = step.observation.workspace
    return bool(view and view.answers and step.info.get(FREE_STEP) is True)


def state_reader(env: Env) -> Callable[[], dict[str, Any]]:
    """`env.state`. An attribute of that name may hold answers, so Rules never get it."""
    if callable(read := env.state):
        return read
    defined = (vars(cls).get("state") for cls in type(env).__mro__)
    return functools.partial(next(filter(callable, defined)), env)


def check_methods(env: Env) -> None:
    """Refuse an env in which an attribute hides a method."""
    for name in _METHODS:
        if not callable(value := getattr(env, name)):
            raise InputError(
                f"{type(env).__name__}.{name} is of type {type(value).__name__}, and hides the "
                f"method {name}() that every env has. Give the attribute another name."
            )


def _accepting_strings(step: Callable[..., Step]) -> Callable[..., Step]:
    @functools.wraps(step)
    def coerced(self: Env, action: Action | str) -> Step:
        return step(self, action if type(action) is Action else Action.of(action))

    return coerced


def _forwarded(name: str) -> Any:
    return property(
        lambda layer: getattr(layer.inner, name),
        lambda layer, value: setattr(layer.inner, name, value),
    )


class Layer(Env):
    """An env that passes everything on to `inner`. Subclasses override what they change."""

    max_steps = _forwarded("max_steps")
    steps_taken = _forwarded("steps_taken")
    no_effect_text = _forwarded("no_effect_text")
    state_doc = _forwarded("state_doc")
    task = _forwarded("_task_id")
    _task_id: Any = property(
        lambda layer: layer.task, lambda layer, task: setattr(layer, "task", task)
    )

    def __init__(self, env: Any) -> None:
        from envharness.core.adapter import as_env  # The adapter is itself an Env.

        self.inner: Env = as_env(env)

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        observation = self.inner.reset(task := self.resolve_task(task), seed=seed)
        self.task, self.steps_taken = task, 0
        return observation

    def step(self, action: Action | str) -> Step:
        return self.inner.step(action)

    def observe(self) -> Observation:
        return self.inner.observe()

    def score(self) -> Score:
        return self.inner.score()

    def tasks(self) -> list[str]:
        return self.inner.tasks()

    def task_type(self, task: str) -> str:
        return self.inner.task_type(task)

    def state(self) -> dict[str, Any]:
        return state_reader(self.inner)()

    def count_step(self) -> bool:
        return self.inner.count_step()

    def close(self) -> None:
        self.inner.close()

    @property
    def unwrapped(self) -> Env:
        return self.inner.unwrapped

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.inner!r})"
