"""Runs a `_Rules` class of the EnvHarness reference, whose source is the parameter `code`.

`envrigger import` copies this file into each stack, so it runs only in the sandbox.
"""

import builtins
import copy
import importlib
import traceback
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ConfigDict

# The public names, which a saved stack can rely on. A plain import would make this package depend
# on every other.
# mypy: disable-error-code="misc, name-defined"
eh: Any = importlib.import_module("envharness")

COMMANDS = "admissible_commands"
VERDICTS = ("won", "success")


class Action(BaseModel):
    name: str
    kwargs: dict[str, Any] = {}


class Blocked(BaseModel):
    kind: str = "blocked"
    reason: str


class Observation(BaseModel):
    model_config = ConfigDict(extra="allow")
    text: str = ""
    data: dict[str, Any] = {}


class EnvResponse(BaseModel):
    observation: Observation
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] = {}


class Rules:
    def __init__(self, inner: Any = None) -> None:
        pass

    @property
    def inner(self) -> Any:
        raise RuntimeError("hooks cannot reach the env; read `env_state`")


class EnvState(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"env_state has no {name!r} here, only {', '.join(vars(self))}")


def load(code: str) -> Any:
    names: dict[str, Any] = {
        c.__name__: c for c in (Rules, Action, Blocked, Observation, EnvResponse)
    }

    def their_import(module: str, *args: Any, **kwargs: Any) -> Any:
        if module.partition(".")[0] == "envharness":  # The reference's package has our name.
            return SimpleNamespace(**names)
        return builtins.__import__(module, *args, **kwargs)

    space = {
        **names,
        "__name__": __name__,
        "__builtins__": vars(builtins) | {"__import__": their_import},
    }
    exec(compile(code, "<_Rules>", "exec"), space)
    if not (isinstance(cls := space.get("_Rules"), type) and issubclass(cls, Rules)):
        raise TypeError("the source must define `_Rules`, a subclass of Rules")
    return cls(inner=None)


class ImportedRules(eh.Rules):
    def on_reset(self, state: dict[str, Any]) -> None:
        self.extras: dict[str, Any] = {}
        self.latest, self.steps, self.is_over, self.is_won = (
            eh.Observation(text=""),
            0,
            False,
            False,
        )
        self.was_effective, self.block = True, ""
        self.is_blocked = self.has_stepped = False
        self.theirs = self._run("_Rules", load, self.params["code"])

    def filter_action(self, action: eh.Action, state: dict[str, Any]) -> eh.Action | eh.Blocked:
        given = self._their_action(action)
        result = self._hook("filter_action", state, (Action, Blocked), given.model_copy(deep=True))
        if isinstance(result, Blocked):
            self.is_blocked, self.block = True, result.reason
            return eh.Blocked(result.reason)
        if result == given:
            return action
        if (argument := self.params.get("command_argument")) and result.name == "do":
            return eh.Action(text=str(result.kwargs.get(argument, "")))
        return eh.Action(name=result.name, args=result.kwargs)

    def modify_transition(self, action: eh.Action, step: eh.Step, state: dict[str, Any]) -> eh.Step:
        self.latest, self.has_stepped, self.steps = step.observation, True, self.steps + 1
        self.is_over, self.was_effective = step.terminated, not step.refused
        self.is_won = step.terminated and step.reward > 0
        real = EnvResponse(
            observation=self._their_observation(step.observation),
            reward=step.reward,
            terminated=step.terminated,
            truncated=step.truncated,
            info={"won": self.is_won, **step.info},
        )
        arguments = self._their_action(action), real.model_copy(deep=True)
        result = self._hook("modify_transition", state, (EnvResponse,), *arguments)
        if result.reward != real.reward:
            self._refuse(f"changes the reward from {real.reward} to {result.reward}")
        if any(
            bool(result.info.get(k, real.info.get(k))) != bool(real.info.get(k)) for k in VERDICTS
        ):
            self._refuse("changes who won, and so the reward")
        is_cut = result.truncated or (result.terminated and not real.terminated)
        seen = self._our_observation(result.observation, step.observation)
        return step.model_copy(update={"observation": seen, "truncated": is_cut})

    def filter_observation(
        self, observation: eh.Observation, state: dict[str, Any]
    ) -> eh.Observation:
        is_blocked, self.is_blocked = self.is_blocked, False
        if is_blocked:
            observation = self.latest
        elif not self.has_stepped:
            self.latest = observation
        given = self._their_observation(observation)
        result = self._hook("filter_observation", state, (Observation,), given)
        if is_blocked:
            result.text = f"[blocked] {self.block}\n\n{result.text}"
            result.data = {**result.data, "blocked": True, "blocked_reason": self.block}
        return self._our_observation(result, observation)

    def _their_action(self, action: eh.Action) -> Action:
        if argument := self.params.get("command_argument"):
            return Action(name="do", kwargs={argument: action.text})
        return Action(name=action.name, kwargs=action.args)

    def _their_observation(self, seen: eh.Observation) -> Observation:
        commands = {} if seen.commands is None else {COMMANDS: seen.commands}
        return Observation(text=seen.text, data=copy.deepcopy(seen.data | commands))

    def _our_observation(self, theirs: Observation, ours: eh.Observation) -> eh.Observation:
        data = dict(theirs.data)
        commands = None if ours.commands is None else data.pop(COMMANDS, None)
        return ours.model_copy(update={"text": theirs.text, "data": data, "commands": commands})

    def _hook(self, name: str, state: dict[str, Any], kinds: tuple[type, ...], *args: Any) -> Any:
        if (hook := getattr(self.theirs, name, None)) is None:
            return args[-1]
        fields = {
            "goal_text": self.latest.goal,
            "obs_text": self.latest.text,
            COMMANDS: self.latest.commands or [],
            "step_count": self.steps,
            "last_action_was_effective": self.was_effective,
            "done": self.is_over,
            "won": self.is_won,
            **state,
        }
        env_state = EnvState(**copy.deepcopy(fields), extras=self.extras)
        result = self._run(f"_Rules.{name}", hook, *args, env_state)
        self.extras = env_state.extras
        if not isinstance(result, kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"_Rules.{name} returned {type(result).__name__}, not {wanted}")
        if written := [key for key in fields if getattr(env_state, key, None) != fields[key]]:
            self._refuse(f"writes env_state.{written[0]}")
        return result

    def _refuse(self, what: str) -> None:
        if not self.params.get("ignore_unsupported"):
            raise RuntimeError(f"_Rules {what}. Only the env decides its state and the reward")

    def _run(self, name: str, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<_Rules>"]
            place = f", at line {lines[-1]} of its code," if lines else ""
            raise RuntimeError(f"{name}{place} raised {type(error).__name__}: {error}") from None
