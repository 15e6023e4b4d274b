"""A Gymnasium env as one of ours."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from envharness.core.codec import jsonable
from envharness.core.env import Env
from envharness.core.errors import InputError, describe
from envharness.core.records import Action, Observation, Score, Step

SuccessRule = Callable[[float, bool, dict[str, Any]], bool]
_SUCCESS_KEYS = ("is_success", "success", "won")


def from_gymnasium(
    gym_env: Any,
    *,
    goal: str = "",
    actions: Sequence[str] | None = None,
    success: SuccessRule | None = None,
) -> Env:
    """Wrap a Gymnasium env. `actions` names those of a Discrete space, in order.

    Gymnasium has no verifier, so success is the first there is of: `success(total_reward,
    terminated, info)`; `is_success`, `success` or `won` in the info; reaching the spec's
    `reward_threshold`; terminating with a positive reward.
    """
    import gymnasium

    if not isinstance(gym_env, gymnasium.Env):
        raise InputError(f"from_gymnasium takes a gymnasium.Env, not a {type(gym_env).__name__}.")
    env = GymnasiumEnv(gym_env, goal, actions, success)
    spec = gym_env.spec
    if spec and spec.id in gymnasium.registry and not spec.additional_wrappers and not success:
        options = {"id": spec.id, "kwargs": spec.kwargs, "goal": goal, "actions": env.action_names}
        vars(env)["_made_as"] = ("gymnasium", {k: v for k, v in options.items() if v})
    return env


def make_gymnasium(
    id: str,
    kwargs: dict[str, Any] | None = None,
    goal: str = "",
    actions: Sequence[str] | None = None,
) -> Env:
    """The env `gymnasium`: a registered id, with the keywords for `gymnasium.make`."""
    import gymnasium

    if ":" in str(id):  # Gymnasium would import that module, which a stack file must never cause.
        raise InputError(f"Give a registered id, not {id!r}. Import its module first (--import).")
    try:
        return GymnasiumEnv(gymnasium.make(id, **kwargs or {}), goal, actions, None)
    except (gymnasium.error.Error, TypeError) as error:
        raise InputError(f"Gymnasium cannot make {id!r}: {describe(error)}") from None


class GymnasiumEnv(Env):
    state_doc = "observation: the env's last observation. total_reward: the sum so far."

    def __init__(
        self, gym_env: Any, goal: str, actions: Sequence[str] | None, success: SuccessRule | None
    ) -> None:
        from gymnasium.spaces import Discrete

        self._gym, self._goal, self._success = gym_env, goal, success
        self._space = space = gym_env.action_space
        self.action_names = list(actions or [])
        self._choices: dict[str, int] | None = None
        if isinstance(space, Discrete):
            numbers = range(int(space.start), int(space.start + space.n))
            if actions and len(set(actions)) != len(numbers):
                raise InputError(f"Give {len(numbers)} different action names, not {actions!r}.")
            self._choices = dict(zip(actions or map(str, numbers), numbers, strict=True))
        if gym_env.spec and gym_env.spec.max_episode_steps:
            self.max_steps = gym_env.spec.max_episode_steps
        self._raw: Any = None
        self._info: dict[str, Any] = {}
        self._seen = Observation(text="")
        self._total = self._last_reward = 0.0
        self._terminated = False

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self.task, self.steps_taken = self.resolve_task(task), 0
        self._total = self._last_reward = 0.0
        self._terminated = False
        self._see(*self._gym.reset(seed=seed))
        return self._seen

    def step(self, action: Action | str) -> Step:
        out_of_steps = self.count_step()
        try:
            choice = self._choice(Action.of(action).text)
        except (KeyError, ValueError, TypeError):
            valid = ", ".join(self._choices) if self._choices else f"JSON in {self._space}"
            self._seen = self._seen.model_copy(update={"text": f"Invalid action. Use: {valid}."})
            return Step(observation=self._seen, refused=True, truncated=out_of_steps)
        raw, reward, terminated, truncated, info = self._gym.step(choice)
        self._last_reward, self._terminated = float(reward), bool(terminated)
        self._total += self._last_reward
        self._see(raw, info)
        return Step(
            observation=self._seen,
            reward=self._last_reward,
            terminated=self._terminated,
            truncated=bool(truncated) or (out_of_steps and not terminated),
            refused=info.get("refused") is True,
            info=_plain(info),
        )

    def _choice(self, text: str) -> Any:
        from gymnasium.spaces import Text

        if self._choices is not None:
            return self._choices[text.strip()]
        if isinstance(self._space, Text):
            return text
        choice = self._space.from_jsonable([json.loads(text)])[0]
        if not self._space.contains(choice):
            raise ValueError(text)
        return choice

    def _see(self, raw: Any, info: dict[str, Any]) -> None:
        self._raw, self._info = raw, info
        picture = self._gym.render() if self._gym.render_mode == "ansi" else None
        text = raw if isinstance(raw, str) else json.dumps(raw, default=jsonable)
        mission = raw.get("mission") if isinstance(raw, dict) else None
        offered = {k: info[k] for k in ("commands", "tools") if isinstance(info.get(k), list)}
        self._seen = Observation(
            text=f"{text}\n{picture}" if picture else text,
            goal=self._goal or str(mission or info.get("goal") or ""),
            **{"commands": list(self._choices)} if self._choices else offered,
        )

    def observe(self) -> Observation:
        return self._seen

    def score(self) -> Score:
        return Score(success=bool(self._is_won()))

    def _is_won(self) -> Any:
        if self._success:
            return self._success(self._total, self._terminated, self._info)
        if key := next((key for key in _SUCCESS_KEYS if key in self._info), None):
            return self._info[key]
        if (spec := self._gym.spec) and spec.reward_threshold is not None:
            is_over = self._terminated or self.steps_taken >= self.max_steps
            return (is_over or spec.reward_threshold > 0) and self._total >= spec.reward_threshold
        return self._terminated and self._last_reward > 0

    def state(self) -> dict[str, Any]:
        return {"observation": _plain(self._raw), "total_reward": self._total}

    def close(self) -> None:
        self._gym.close()

    def __repr__(self) -> str:
        spec = self._gym.spec
        return f"from_gymnasium({spec.id if spec else type(self._gym).__name__})"


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=jsonable, skipkeys=True))
