"""One of our stacks as a Gymnasium env."""

from typing import Any

import gymnasium

from envharness.core.adapter import as_env
from envharness.core.env import FREE_STEP, Env, selected_task, verified_score
from envharness.core.errors import InputError
from envharness.core.records import Action, Observation, Step
from envharness.integrations.stack_set import Stacks, stack_specs
from envharness.integrations.text_space import AnyText
from envharness.layers.spec import StackSpec
from envharness.layers.stack_set import StackSet, task_table


def to_gymnasium(env: Env) -> "ExportedEnv":
    """Make an env or a stack into a `gymnasium.Env`, whose observations and actions are text.

    The info has `goal`, `commands`, `tools` and `is_success`. `reset(options={"task": ...})` picks
    the task. Otherwise it is the stack's own, or else one that the seed chooses.

    Args:
        env: The env or stack.

    Examples:
        >>> import envharness as eh
        >>> env = eh.to_gymnasium(eh.make("migration"))
        >>> text, info = env.reset(seed=0)
        >>> text, reward, terminated, truncated, info = env.step("submit")
        >>> terminated, info["is_success"]
        (True, False)
    """
    return ExportedEnv(as_env(env))


def register_gymnasium(id: str, stacks: Stacks) -> None:
    """Let `gymnasium.make(id)` and `make_vec(id)` build a stack, or a file or folder of them.

    The id holds the stacks as data, so each env, in any process, builds a copy of its own.

    Args:
        id: The name to register, such as "Rigged-v0".
        stacks: A stack, a file or a folder of them, or a list of those.

    Examples:
        >>> import gymnasium
        >>> import envharness as eh
        >>> eh.save(eh.Setup(eh.make("migration"), ["wait"]), "waited.yaml")
        >>> eh.register_gymnasium("Waited-v0", "waited.yaml")
        >>> text, info = gymnasium.make("Waited-v0").reset(seed=0)
        >>> "goal" in info
        True
    """
    data = {
        name: spec.bare().model_dump(exclude_defaults=True)
        for name, spec in stack_specs(stacks).items()
    }
    try:
        gymnasium.register(id, entry_point=f"{__name__}:_registered", kwargs={"stacks": data})
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot register {id!r}: {error}") from None


def _registered(stacks: dict[str, Any], render_mode: None = None) -> "ExportedEnv":
    specs = {name: StackSpec.model_validate(data) for name, data in stacks.items()}
    return ExportedEnv(StackSet(task_table(specs)))


class ExportedEnv(gymnasium.Env[str, str]):
    def __init__(self, stack: Env) -> None:
        self.stack, self._own_task = stack, selected_task(stack)
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._steps = self._free_steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if (task := (options or {}).get("task", self._own_task)) is None:
            tasks = self.stack.tasks()
            task = tasks[self.np_random.integers(len(tasks))]
        self._steps = self._free_steps = 0
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        seen = self.stack.reset(task, seed=seed)
        return seen.text, {"task": task, **_info(seen)}

    def play(self, action: str | Action) -> Step:
        """A step that is truncated at the limit, even if the env does not count."""
        step = self.stack.step(action)
        is_free = step.info.get(FREE_STEP) is True and self._free_steps < self.stack.max_steps
        self._free_steps += is_free
        self._steps += not is_free
        is_out = self._steps >= self.stack.max_steps and not step.terminated
        return step.model_copy(update={"truncated": True}) if is_out else step

    def step(self, action: str | Action) -> tuple[str, float, bool, bool, dict[str, Any]]:
        step = self.play(action)
        is_success = (step.terminated or step.truncated) and verified_score(self.stack).success
        info = {**step.info, **_info(step.observation)}
        info |= {"refused": step.refused, "is_success": is_success}
        return step.observation.text, step.reward, step.terminated, step.truncated, info

    def close(self) -> None:
        self.stack.close()


def _info(seen: Observation) -> dict[str, Any]:
    return seen.model_dump(exclude={"text"})
