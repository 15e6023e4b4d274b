"""Calls a Rules class's hooks and checks what they return. Runs in process and in a sandbox."""

from __future__ import annotations

import copy
import difflib
import inspect
import random
import traceback
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, Protocol, TypeVar

from pydantic import ValidationError

from envharness.core.env import Env, Layer
from envharness.core.errors import RulesError, describe
from envharness.core.records import Action, Blocked, Observation, Record, Score, Step

HOOKS = ("on_reset", "filter_action", "modify_transition", "filter_observation")
State = Callable[[], dict[str, Any]]
"""Gives a fresh copy of the env's state. Called only for a hook that is overridden."""
R = TypeVar("R", bound=Record)


class Hooks(Protocol):
    """One Rules class's hooks, wherever they run. Every fault of theirs is a `RulesError`."""

    name: str

    def start(self, seed: int, observation: Observation, state: State) -> Observation:
        """Begin an episode with fresh hook state: `on_reset`, then `filter_observation`."""

    def before(self, action: Action, state: State) -> Action | Blocked:
        """`filter_action`."""

    def after(self, action: Action | None, step: Step, state: State) -> Step:
        """`modify_transition`, unless the action was blocked (None), then `filter_observation`."""

    def close(self) -> None: ...


class OutOfReach(Env):
    """Stands where the env would be on the instance that hooks run on."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError("hooks cannot reach the env; read their `state` argument")

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        return self._refuse()  # type: ignore[no-any-return]

    step: Callable[..., Step] = _refuse
    observe: Callable[..., Observation] = _refuse
    score: Callable[..., Score] = _refuse
    state: Callable[..., dict[str, Any]] = _refuse


class LocalHooks:
    """Hooks that run in this process, on a new instance of their class for each episode."""

    def __init__(self, cls: type, base: type, args: tuple[Any, ...], params: dict[str, Any]):
        self.name = cls.__name__
        self._cls, self._args, self._params = cls, args, params
        own_classes = [parent for parent in reversed(cls.__mro__) if parent not in base.__mro__]
        self._members = {key: value for own in own_classes for key, value in vars(own).items()}
        _check_members(self.name, self._members, base)
        self.overridden = frozenset(self._members) & frozenset(HOOKS)
        self._instance: Any = None

    def start(self, seed: int, observation: Observation, state: State) -> Observation:
        self._instance = self._guarded("__init__", self._new_instance, seed)
        if "on_reset" in self.overridden:
            self._call("on_reset", state())
        return self._filter_observation(observation, state)

    def before(self, action: Action, state: State) -> Action | Blocked:
        if "filter_action" not in self.overridden:
            return action
        result = self._call("filter_action", _private(action), state())
        if isinstance(result, str):
            return Action.of(result)
        if isinstance(result, Blocked):
            return self._checked("filter_action", result, Blocked)
        checked = self._checked("filter_action", result, Action, ", a command string or Blocked")
        edited_in_place = checked.text == action.text and checked.args != action.args
        return Action(name=checked.name, args=checked.args) if edited_in_place else checked

    def after(self, action: Action | None, step: Step, state: State) -> Step:
        if action is not None and "modify_transition" in self.overridden:
            own = step.model_copy(
                update={"observation": _private(step.observation), "info": _plain(step.info)}
            )
            result = self._call("modify_transition", _private(action), own, state())
            changed = _completed(self._checked("modify_transition", result, Step), step)
            seen = self._checked("modify_transition", changed.observation, Observation)
            step = changed.model_copy(update={"observation": _completed(seen, step.observation)})
        seen = self._filter_observation(step.observation, state)
        return step if seen is step.observation else step.model_copy(update={"observation": seen})

    def close(self) -> None:
        self._instance = None

    def _new_instance(self, seed: int) -> Any:
        args, params = copy.deepcopy((self._args, self._params))
        instance = self._cls(OutOfReach(), *args, **params)
        for key, value in self._members.items():
            # A list on the class would carry one episode's state into the next.
            if isinstance(value, list | dict | set) and not key.startswith("__"):
                vars(instance).setdefault(key, copy.deepcopy(value))
        instance.rng = random.Random(seed)
        return instance

    def _filter_observation(self, observation: Observation, state: State) -> Observation:
        if "filter_observation" not in self.overridden:
            return observation
        result = self._call("filter_observation", _private(observation), state())
        return _completed(self._checked("filter_observation", result, Observation), observation)

    def _call(self, hook: str, *args: Any) -> Any:
        return self._guarded(hook, getattr(self._instance, hook), *args)

    def _guarded(self, hook: str, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except (Exception, SystemExit) as error:
            files = {code.co_filename for code in _own_code(self._members)}
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
            place = self._place(hook)
            if frames:
                place = f"line {frames[-1].lineno}: {frames[-1].line}"
            raise RulesError(f"{self.name}.{hook} raised {describe(error)} ({place})") from error

    def _checked(self, hook: str, result: Any, kind: type[R], alternatives: str = "") -> R:
        """`result` validated again, because `model_copy` checks nothing."""
        if not isinstance(result, kind):
            raise RulesError(
                f"{self.name}.{hook} returned {type(result).__name__}, but must return "
                f"{kind.__name__}{alternatives} ({self._place(hook)})"
            )
        given = result.model_fields_set
        try:
            return kind.model_validate({k: v for k, v in vars(result).items() if k in given})
        except ValidationError as error:
            raise RulesError(
                f"{self.name}.{hook} returned an invalid {kind.__name__}: {describe(error)} "
                f"({self._place(hook)})"
            ) from None

    def _place(self, hook: str) -> str:
        return _defined_at(hook, self._members.get(hook))


def _private(record: R) -> R:
    """A copy that a hook may edit in place, without touching the env's or the recorded one."""
    duplicate = record.__copy__()
    fields = vars(duplicate)
    for name, value in fields.items():
        if name == "tools":
            fields[name] = [_private(tool) for tool in value]
        elif name == "commands":
            fields[name] = None if value is None else list(value)
        elif isinstance(value, dict):
            fields[name] = _plain(value)
    return duplicate


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    return [_plain(item) for item in data] if isinstance(data, list) else data


def _completed(record: R, original: R) -> R:
    """Fill what a hook left out of a new record, so that the goal and the tools pass through."""
    left_out = original.model_fields_set - record.model_fields_set
    if not left_out:
        return record
    return record.model_copy(update={name: getattr(original, name) for name in left_out})


def _check_members(name: str, members: dict[str, Any], base: type) -> None:
    """Refuse a method that would never run, or that would replace the layer's own machinery."""
    used = {used_name for code in _own_code(members) for used_name in code.co_names}
    for key, member in members.items():
        if key.startswith("__") or key == "_abc_impl":
            continue
        place = _defined_at(key, member)
        if key in HOOKS:
            _check_signature(name, key, member, getattr(base, key))
        elif key in vars(base) or callable(getattr(Layer, key, None)) or key == "unwrapped":
            raise RulesError(
                f"{name}.{key} is reserved ({place}). Rules may define only these hooks, and "
                f"helpers of their own: {', '.join(HOOKS)}."
            )
        elif inspect.isfunction(member) and key not in used:
            nearest = difflib.get_close_matches(key, HOOKS, n=1)
            if nearest or not key.startswith("_"):
                hint = f"Did you mean {nearest[0]}?" if nearest else ""
                raise RulesError(
                    f"{name}.{key} is not a hook, and no hook calls it ({place}). "
                    f"The hooks are {', '.join(HOOKS)}. {hint}".strip()
                )


def _check_signature(name: str, hook: str, member: Any, expected: Any) -> None:
    parameters = list(inspect.signature(expected).parameters)
    try:
        if inspect.isfunction(member):
            inspect.signature(member).bind(*parameters)
        valid = not inspect.iscoroutinefunction(member) and hasattr(member, "__get__")
    except TypeError:
        valid = False
    if not valid:
        raise RulesError(
            f"{name}.{hook} must be `def {hook}({', '.join(parameters)})` "
            f"({_defined_at(hook, member)})."
        )


def _own_code(members: dict[str, Any]) -> Iterator[CodeType]:
    functions = (getattr(m, "__func__", getattr(m, "fget", m)) for m in members.values())
    pending = [inspect.unwrap(f).__code__ for f in functions if inspect.isfunction(f)]
    while pending:
        yield (code := pending.pop())
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _defined_at(name: str, member: Any) -> str:
    if not inspect.isfunction(member):
        return f"in {name}"
    return f"line {inspect.unwrap(member).__code__.co_firstlineno}: def {name}"
