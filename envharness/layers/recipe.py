"""How to build a live stack again, in a worker or a thread that needs one of its own."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from envharness.core.adapter import as_env
from envharness.core.env import Env
from envharness.core.registry import env_factory


@dataclass(frozen=True)
class Recipe:
    """A class and its arguments. Unlike a stack file, it can hold any class and any argument."""

    cls: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    task: str | None
    max_steps: int
    made_as: tuple[str, dict[str, Any]] | None

    @staticmethod
    def of(env: Env) -> Recipe:
        made_as = vars(env).get("_made_as")
        # A registered factory travels with the recipe: a worker has not registered it.
        cls: Any = type(env)
        args, kwargs = env._built_with
        if made_as:
            cls, args, kwargs = env_factory(made_as[0]), (), made_as[1]
        return Recipe(
            cls,
            tuple(_as_recipe(value) for value in args),
            {key: _as_recipe(value) for key, value in kwargs.items()},
            env._task_id,
            env.max_steps,
            made_as,
        )

    def build(self) -> Env:
        args = [_built(value) for value in self.args]
        env = as_env(self.cls(*args, **{key: _built(value) for key, value in self.kwargs.items()}))
        if self.made_as:
            vars(env)["_made_as"] = self.made_as
        env._task_id = self.task
        if env.max_steps != self.max_steps:
            env.max_steps = self.max_steps
        return env


def _as_recipe(value: Any) -> Any:
    return Recipe.of(value) if isinstance(value, Env) else value


def _built(value: Any) -> Any:
    if isinstance(value, Recipe):
        return value.build()
    # A plain object or a Gymnasium env holds an episode's state, so each stack gets its own.
    return copy.deepcopy(value) if hasattr(value, "reset") and hasattr(value, "step") else value
