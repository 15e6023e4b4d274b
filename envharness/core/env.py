"""`Env`, the one interface, and `Layer`, an env that wraps another.

The base env at the bottom of a stack owns the task, the step count and the verdict. A layer keeps
none of them, and passes each question down.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

from envharness.core.arguments import given_arguments, shown_arguments
from envharness.core.errors import InputError
from envharness.core.records import Action, Observation, Score, Step

FREE_STEP = "free_step"
"""In `Step.info`: the step is off the budget. At most `max_steps` of an episode's steps can be."""
LAYER_USAGE = "layer_usage"
"""In `Step.info`: the `Usage` of a layer's own model calls, which the episode pays for."""
_METHODS = ("reset", "step", "observe", "score", "tasks", "task_type", "close")


class _SelectedTask:
    """Reads the selected task. Unlike a property, it gives way to an attribute of the same name."""

    def __get__(self, env: Env | None, owner: type) -> str | None:
        return None if env is None else env._selected_task


class Env(ABC):
    """An environment. Write `reset`, `step`, `observe` and `score`; the rest is optional.

    The same task, seed and actions must give the same episode: `check_env` tests that. A stack
    file or a worker builds the env again by calling its class with `init_arguments()`.

    Examples:
        >>> import envharness as eh
        >>> class Tower(eh.Env):
        ...     def __init__(self, floors=9):
        ...         self.floors = floors
        ...
        ...     def reset(self, task=None, seed=0):
        ...         self.floor = 0
        ...         return self.observe()
        ...
        ...     def step(self, action):
        ...         self.floor += action.text == "up"
        ...         return eh.Step(observation=self.observe(), terminated=self.score().success)
        ...
        ...     def observe(self):
        ...         return eh.Observation(text=f"Floor {self.floor}.", commands=["up", "rest"])
        ...
        ...     def score(self):
        ...         return eh.Score(success=self.floor == self.floors)
        >>> env = Tower(floors=1)
        >>> env.reset().text
        'Floor 0.'
        >>> env.step("up").terminated
        True
        >>> env
        Tower(floors=1)
    """

    max_steps: int = 50
    """The agent's budget. The episode loop enforces it even if `step` does not."""
    steps_taken: int = 0
    """How much of the budget `count_step` has spent. Set it to 0 in `reset`."""
    no_effect_text: str = "Nothing happens."
    """What the agent reads when Rules block an action and give no reason."""
    state_doc: str = ""
    """What the keys of `state()` mean, for whoever writes Rules."""
    task: Any = _SelectedTask()
    """The id of the task of the last reset, or of the one that a stack file names, or None.

    An env may keep anything of its own under this name. envharness neither reads nor changes it.
    """

    _selected_task: str | None = None
    """The one record of the task. Other modules use `selected_task` and `select_task`."""
    _made_as: tuple[str, dict[str, Any]] | None = None
    """The name and the options that `make` was given, if it built this env."""

    _built_with: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
    """The positional arguments and the keywords that its class was called with."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        """Keep the call for `init_arguments`, since an `__init__` need not keep what it got."""
        if (args or kwargs) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        env = super().__new__(cls)
        env._built_with = (args, kwargs)
        return env

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Let a caller pass text to a `step` that was written for an `Action`."""
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _accepting_text(cls.step)  # type: ignore[method-assign]

    @abstractmethod
    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        """Start an episode.

        Args:
            task: One of `tasks()`. None repeats the last task, or starts the first. An env with
                several tasks gets the id from `resolve_task(task)`.
            seed: Fixes all chance in the episode.

        Returns:
            What the agent sees first.
        """

    @abstractmethod
    def step(self, action: Action | str) -> Step:
        """Act.

        Args:
            action: A caller may pass text. Your own `step` always receives an `Action`.

        Returns:
            The result. Mark a bad action `refused`, since an exception counts as the env's error.
        """

    @abstractmethod
    def observe(self) -> Observation:
        """The present observation, without acting."""

    @abstractmethod
    def score(self) -> Score:
        """The verifier's verdict on the episode so far."""

    def tasks(self) -> list[str]:
        """The ids of the tasks, always in the same order."""
        return ["default"]

    def task_type(self, task: str) -> str:
        """The family of a task. Samples are spread over these, and reports group by them.

        Args:
            task: One of `tasks()`.
        """
        return ""

    def state(self) -> dict[str, Any]:
        """What Rules may know: fresh JSON data that holds no answer keys."""
        return {}

    def resolve_task(self, task: str | None) -> str:
        """Select the task that `reset(task)` means, so that a later `reset()` repeats it.

        Args:
            task: An id, or None for the task that is selected already, or else the first.

        Returns:
            The task's id.

        Raises:
            InputError: The env has no tasks.
        """
        if task is None:
            task = self._selected_task
        if task is None:
            known = self.tasks()
            if not known:
                raise InputError(f"{self!r} has no tasks.")
            task = known[0]
        self._selected_task = task
        return task

    def count_step(self) -> bool:
        """Spend one step of the budget.

        Returns:
            Whether it was the last, which `step` reports as `truncated`.
        """
        self.steps_taken += 1
        return self.steps_taken >= self.max_steps

    def init_arguments(self) -> dict[str, Any]:
        """The keywords for `__init__` that build this again, for a stack file or a worker.

        By default they are what the class was called with. Override this if one of those is not
        plain data, or if you change a setting afterwards. A layer leaves out the env that it wraps.

        Raises:
            InputError: An argument went to `*args`, and so has no name.
        """
        return given_arguments(self)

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
        return f"{type(self).__name__}({', '.join(shown_arguments(self))})"


def _accepting_text(step: Callable[..., Step]) -> Callable[..., Step]:
    @functools.wraps(step)
    def step_with_action(self: Env, action: Action | str) -> Step:
        return step(self, action if type(action) is Action else Action.of(action))

    return step_with_action


def _forwarded(name: str) -> Any:
    """An attribute that is read from, and written to, the env below."""
    return property(
        lambda self: getattr(self.inner, name),
        lambda self, value: setattr(self.inner, name, value),
    )


class Layer(Env):
    """An env that wraps another, `self.inner`, and passes everything on to it.

    Override what you want to change. A layer may change actions, observations, rewards and when
    an episode ends, but not the score. It saves and loads if the arguments of its `__init__` are
    plain data. `register_layer` gives it a short name in files.

    A layer is trusted code that can reach the env. For code that must not, write `Rules`.

    Args:
        env: The env to wrap: an `Env`, or anything that `as_env` accepts.

    Examples:
        >>> import envharness as eh
        >>> @eh.register_layer("step_cost")
        ... class StepCost(eh.Layer):
        ...     def __init__(self, env, cost=0.01):
        ...         super().__init__(env)
        ...         self.cost = cost
        ...
        ...     def step(self, action):
        ...         step = self.inner.step(action)
        ...         return step.model_copy(update={"reward": step.reward - self.cost})
        >>> eh.save(StepCost(eh.make("migration"), cost=0.5), "costly.yaml")
        >>> env = eh.load("costly.yaml")
        >>> _ = env.reset()
        >>> env.step("wait").reward
        -0.5
    """

    max_steps = _forwarded("max_steps")
    steps_taken = _forwarded("steps_taken")
    no_effect_text = _forwarded("no_effect_text")
    state_doc = _forwarded("state_doc")
    _selected_task = _forwarded("_selected_task")

    def __init__(self, env: Any) -> None:
        from envharness.core.adapter import as_env  # The adapter is itself an Env.

        self.inner: Env = as_env(env)

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        task = self.resolve_task(task)
        observation = self.inner.reset(task, seed=seed)
        self._selected_task, self.steps_taken = task, 0
        return observation

    def step(self, action: Action | str) -> Step:
        return self.inner.step(action)

    def observe(self) -> Observation:
        return self.inner.observe()

    def score(self) -> Score:
        """The base env's verdict. An override that gives another is refused when it is played."""
        return self._score_of_bases()

    def _score_of_bases(self) -> Score:
        return verified_score(self.inner)

    def _wrapped_envs(self) -> list[Env]:
        """The envs directly below, in the order of play."""
        return [self.inner]

    def _set_wrapped_envs(self, envs: list[Env]) -> None:
        [self.inner] = envs

    def tasks(self) -> list[str]:
        return self.inner.tasks()

    def task_type(self, task: str) -> str:
        return self.inner.task_type(task)

    def state(self) -> dict[str, Any]:
        return state_reader(self.inner)()

    def count_step(self) -> bool:
        return self.inner.count_step()

    def init_arguments(self) -> dict[str, Any]:
        return given_arguments(self, is_layer=True)

    def close(self) -> None:
        self.inner.close()

    @property
    def unwrapped(self) -> Env:
        return self.inner.unwrapped

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([repr(self.inner), *shown_arguments(self)])})"


def selected_task(env: Env) -> str | None:
    """The task that `env.reset()` would repeat, if there is one yet."""
    return env._selected_task


def select_task(env: Env, task: str | None) -> None:
    env._selected_task = task


def walk(env: Env) -> Iterator[Env]:
    """Every layer and base env of a stack, each before those that it wraps."""
    yield env
    if isinstance(env, Layer):
        for wrapped in env._wrapped_envs():
            yield from walk(wrapped)


def layers_of(env: Env) -> tuple[Env, list[Layer]]:
    """The env that a stack starts from, and the layers on it, innermost first.

    What `make` built counts as that env, even if its factory returned a stack.
    """
    layers = []
    while isinstance(env, Layer) and not env._made_as:
        layers.append(env)
        env = env._wrapped_envs()[0]
    return env, layers[::-1]


def base_envs(env: Env) -> list[Env]:
    """Every part's base env, in the order of play."""
    return [each for each in walk(env) if not isinstance(each, Layer)]


def replace_layers(env: Env, replace: Callable[[Layer], Env], count: float = math.inf) -> Env:
    """Put `replace(layer)` in place of the `count` outermost layers, and all in parts they link to.

    It changes a stack that has not been reset yet.
    """
    if not count or not isinstance(env, Layer):
        return env
    first, *linked = env._wrapped_envs()
    first = replace_layers(first, replace, count - 1)
    env._set_wrapped_envs([first, *(replace_layers(part, replace) for part in linked)])
    return replace(env)


class VerdictChanged(InputError):
    """A layer's score is not the base env's."""


def verified_score(env: Env) -> Score:
    """`env.score()`, unless a layer has changed it."""
    score = env.score()
    # What `make` built is an env in its own right, even if its class is a Layer.
    if isinstance(env, Layer) and not env._made_as:
        is_overridden = getattr(env.score, "__func__", None) is not Layer.score
        if is_overridden and score != env._score_of_bases():
            raise VerdictChanged(
                f"The layer {type(env).__name__} changes the score, but only the base env's "
                "verifier says who won. Remove its score(), and change `reward` in step(). For "
                "another goal, write an Env of your own."
            )
    return score


def is_free(step: Step) -> bool:
    """Only a Workspace's answer can be: Rules may write in `info`, but cannot forge one."""
    view = step.observation.workspace
    return bool(view and view.answers and step.info.get(FREE_STEP) is True)


def state_reader(env: Env) -> Callable[[], dict[str, Any]]:
    """`env.state`. An attribute of that name may hold answers, so Rules never get it."""
    if callable(env.state):
        return env.state
    defined = (vars(cls).get("state") for cls in type(env).__mro__)
    return functools.partial(next(filter(callable, defined)), env)


def check_methods(env: Env) -> None:
    """Refuse an env in which an attribute hides a method, and a layer that wraps nothing."""
    for name in _METHODS:
        value = getattr(env, name)
        if not callable(value):
            raise InputError(
                f"{type(env).__name__}.{name} is of type {type(value).__name__}, and hides the "
                f"method {name}() that every env has. Give the attribute another name."
            )
    if isinstance(env, Layer) and not hasattr(env, "inner"):
        raise InputError(
            f"The layer {type(env).__name__} wraps no env. Start its __init__ with "
            "super().__init__(env)."
        )
