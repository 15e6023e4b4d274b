"""Setup: a layer that changes where the agent starts, by the env's own actions."""

from collections.abc import Iterable
from typing import Any

from envharness.core.env import Layer
from envharness.core.errors import InputError, SetupError
from envharness.core.history import unfolded, with_history
from envharness.core.masking.mask import excerpt
from envharness.core.records import Action, Observation, PastStep, Step
from envharness.workspace.verbs import read_call


class Setup(Layer):
    """Replays `actions` after each reset, off the agent's budget.

    The agent first sees the env's opening text, which states the task, then all that a user has
    said since, and then the reply to the last action. It sees the actions only if they are
    `visible`.

    Args:
        env: The env or stack to wrap.
        actions: Commands, or `Action`s. One that is refused, or that ends the episode, makes
            `reset` raise `SetupError`.
        visible: Whether the agent finds every action and reply in its history, as its own. They
            carry no loss in training. A visible action may be refused, and may be a meta-action.

    Examples:
        >>> import envharness as eh
        >>> env = eh.Setup(eh.make("migration"), ['read_legacy(table="plans")'])
        >>> '"rows"' in env.reset().text, env.steps_taken
        (True, 0)
    """

    def __init__(self, env: Any, actions: Iterable[Action | str], visible: bool = False) -> None:
        super().__init__(env)
        if isinstance(actions, str):
            raise InputError(f"Setup takes a list of actions. Write Setup(env, [{actions!r}]).")
        self.actions = [Action.of(action) for action in actions]
        self.visible = visible
        if type(self) is Setup:  # `actions` may be a generator, which could not be pickled.
            self._built_with = ((env, self.actions, visible), {})
        self._first: Observation | None = None

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self._first = None
        opening = super().reset(task, seed)
        self._first = self._play_visibly(opening) if self.visible else self._play_unseen(opening)
        return self._first

    def _play_visibly(self, opening: Observation) -> Observation:
        earlier, latest = unfolded(opening)
        history = list(earlier)
        for number, action in enumerate(self.actions, 1):
            if not latest.workspace and read_call(action, latest):
                history.append(PastStep(seen=latest, action=action, awaits_workspace=True))
                continue
            part, step = self.unwrapped, self._replay(number, action)
            history.append(PastStep(seen=latest, action=action, refused=step.refused))
            earlier, latest = unfolded(step.observation)
            if self.unwrapped is not part:  # A Link below has handed over to its next task.
                history = list(earlier)
        return with_history(latest, history)

    def _play_unseen(self, latest: Observation) -> Observation:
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
        return latest

    def _replay(self, number: int, action: Action) -> Step:
        step = self.inner.step(action)
        self.steps_taken = 0
        is_refused = step.refused and not self.visible
        if is_refused or step.terminated or (step.truncated and self.max_steps > 1):
            problem = "was refused" if is_refused else "ended the episode"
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
        shown = {"visible": True} if self.visible else {}
        return {"actions": [action.text for action in self.actions], **shown}

    def __repr__(self) -> str:
        texts = [action.text for action in self.actions]
        return f"Setup({self.inner!r}, {texts!r}{', visible=True' * self.visible})"
