"""Setup: a layer that changes where the agent starts, by the env's own actions."""

from collections.abc import Iterable
from typing import Any

from envharness.core.env import Layer
from envharness.core.errors import InputError, SetupError
from envharness.core.masking.mask import excerpt
from envharness.core.records import Action, Observation, Step


class Setup(Layer):
    """Replays `actions` after each reset, off the agent's budget.

    The agent first sees the env's opening text, which states the task, then all that a user has
    said since, and then the reply to the last action. It does not see the actions.

    Args:
        env: The env or stack to wrap.
        actions: Commands, or `Action`s. One that is refused, or that ends the episode, makes
            `reset` raise `SetupError`.

    Examples:
        >>> import envharness as eh
        >>> env = eh.Setup(eh.make("migration"), ['read_legacy(table="plans")'])
        >>> '"rows"' in env.reset().text, env.steps_taken
        (True, 0)
    """

    def __init__(self, env: Any, actions: Iterable[Action | str]) -> None:
        super().__init__(env)
        if isinstance(actions, str):
            raise InputError(f"Setup takes a list of actions. Write Setup(env, [{actions!r}]).")
        self.actions = [Action.of(action) for action in actions]
        if type(self) is Setup:  # `actions` may be a generator, which could not be pickled.
            self._built_with = ((env, self.actions), {})
        self._first: Observation | None = None

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self._first = None
        latest = super().reset(task, seed)
        needed = [latest]
        for number, action in enumerate(self.actions, 1):
            part = self.unwrapped
            latest = self._replay(number, action).observation
            if self.unwrapped is not part:  # A Link below has handed over to its next task.
                needed = [latest]
            elif latest.speaker == "user":
                needed.append(latest)
        if latest is not needed[-1]:
            needed.append(latest)
        if len(needed) > 1:
            latest = latest.model_copy(update={"text": "\n\n".join(seen.text for seen in needed)})
        self._first = latest
        return latest

    def _replay(self, number: int, action: Action) -> Step:
        step = self.inner.step(action)
        self.steps_taken = 0
        if step.refused or step.terminated or (step.truncated and self.max_steps > 1):
            problem = "was refused" if step.refused else "ended the episode"
            raise SetupError(
                f"Setup action {number}, {action.text!r}, {problem}: "
                f"{excerpt(step.observation.text, 300)!r}. Each action must be valid where it "
                "stands, and leave the task unfinished."
            )
        return step

    def step(self, action: Action | str) -> Step:
        self._first = None
        return self.inner.step(action)

    def observe(self) -> Observation:
        return self._first or self.inner.observe()

    def init_arguments(self) -> dict[str, Any]:
        return {"actions": [action.text for action in self.actions]}

    def __repr__(self) -> str:
        return f"Setup({self.inner!r}, {[action.text for action in self.actions]!r})"
