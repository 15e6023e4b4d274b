"""One of our stacks as a Gymnasium env."""

import string
from typing import Any

import gymnasium

from envharness.core.adapter import as_env
from envharness.core.env import Env
from envharness.core.records import Action, Observation


def to_gymnasium(env: Env) -> "ExportedEnv":
    """Observations and actions are text. The info has `goal`, `commands`, `tools`, `is_success`.

    `reset(options={"task": ...})` picks the task. Otherwise it is the stack's own, or else one
    that the seed chooses.
    """
    return ExportedEnv(as_env(env))


class AnyText(gymnasium.spaces.Text):
    """Samples short printable strings, but holds every string. `Text` holds only its charset."""

    def __init__(self) -> None:
        super().__init__(max_length=32, min_length=0, charset=string.ascii_lowercase + " ")

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    @property
    def is_np_flattenable(self) -> bool:
        return False


class ExportedEnv(gymnasium.Env[str, str]):
    def __init__(self, stack: Env) -> None:
        self.stack, self._own_task = stack, stack._task_id
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if (task := (options or {}).get("task", self._own_task)) is None:
            tasks = self.stack.tasks()
            task = tasks[self.np_random.integers(len(tasks))]
        self._steps = 0
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        seen = self.stack.reset(task, seed=seed)
        return seen.text, {"task": task, **_info(seen)}

    def step(self, action: str | Action) -> tuple[str, float, bool, bool, dict[str, Any]]:
        step = self.stack.step(action)
        self._steps += 1
        truncated = step.truncated or (self._steps >= self.stack.max_steps and not step.terminated)
        is_success = (step.terminated or truncated) and self.stack.score().success
        info = {**step.info, **_info(step.observation)}
        info |= {"refused": step.refused, "is_success": is_success}
        return step.observation.text, step.reward, step.terminated, truncated, info

    def close(self) -> None:
        self.stack.close()


def _info(seen: Observation) -> dict[str, Any]:
    return seen.model_dump(exclude={"text"})
