"""Rules: a layer that changes what the agent may do and see, and never who won."""

from __future__ import annotations

import random
from typing import Any, Self

from envharness.core.env import Env, Layer, state_reader, walk
from envharness.core.errors import EnvHarnessError, RulesError
from envharness.core.messages import as_meant
from envharness.core.records import Action, Blocked, Intervention, Observation, Step
from envharness.core.seeds import derive_seed
from envharness.layers.edits import assembled
from envharness.layers.hooks import Hooks, LocalHooks, OutOfReach, takes_env
from envharness.layers.portable import portable

_UNUSED_RNG = random.Random(0)
"""For a subclass's `__init__` to draw from on the layer itself, where no hook runs."""


class Rules(Layer):
    """A layer that changes what an agent may do and see. Subclass it, and override its hooks.

    The four hooks run on a new instance for each episode, which has `self.params` and a seeded
    `self.rng` but no env. They cannot change reward, `terminated` or score.

    Args:
        env: The env to wrap.
        **params: Plain data, which the hooks find in `self.params`.

    Examples:
        >>> import envharness as eh
        >>> class Forbid(eh.Rules):
        ...     def filter_action(self, action, state):
        ...         return eh.Blocked("Not here.") if action.name == self.params["verb"] else action
        >>> env = Forbid(eh.make("migration"), verb="wait")
        >>> _ = env.reset()
        >>> env.step("wait").observation.text
        'Not here.'
    """

    rng: random.Random
    """Seeded by the episode. Hooks draw from nothing else, so that episodes replay."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        if args and not takes_env(cls, kwargs):
            raise RulesError(
                f"{cls.__name__}.__init__ must take `env` first, and pass it to super().__init__. "
                "Or leave it out: read self.params, and set up state in on_reset(self, state)."
            )
        rules = super().__new__(cls, *args, **kwargs)
        rules.rng = _UNUSED_RNG
        return rules

    def __init__(self, env: Any = None, /, **params: Any) -> None:
        if isinstance(getattr(self, "inner", None), OutOfReach):  # The instance for an episode.
            self.params: dict[str, Any] = {**self.params, **params}
            return
        super().__init__(env)
        self.params = params
        self._hooks = self._load_hooks()
        self._seen: Observation | None = None
        self._unfiltered: Observation | None = None
        self._overreach: set[str] = set()

    def on_reset(self, state: dict[str, Any]) -> None:
        """Set up this episode's own state.

        Args:
            state: A copy of the env's state at the start, as `state_doc` describes it.
        """

    def filter_action(self, action: Action, state: dict[str, Any]) -> Action | str | Blocked:
        """Pass, rewrite or block an action.

        Args:
            action: What the agent proposes.
            state: A copy of the env's state before it.
        """
        return action

    def modify_transition(self, action: Action, step: Step, state: dict[str, Any]) -> Step:
        """Edit the result of an action, or end the episode by setting `truncated`.

        Args:
            action: The one that was executed.
            step: Its result.
            state: A copy of the env's state after it.
        """
        return step

    def filter_observation(self, observation: Observation, state: dict[str, Any]) -> Observation:
        """Edit what the agent sees: after a reset, a step or a block.

        Args:
            observation: What the agent would see.
            state: A copy of the env's present state.
        """
        return observation

    @staticmethod
    def from_source(
        env: Any,
        source: str,
        sandbox: str = "process",
        *,
        params: dict[str, Any] | None = None,
        timeout: float = 5.0,
        memory_mb: int = 512,
        **more_params: Any,
    ) -> Rules:
        """Rules from source that you do not trust. It runs only in the sandbox.

        Args:
            env: The env to wrap.
            source: Python that defines one subclass of `Rules`.
            sandbox: "process" or "docker".
            params: Plain data, which the hooks find in `self.params`.
            timeout: The seconds that each hook may take.
            memory_mb: The memory that the hooks may use.
            **more_params: Added to `params`.
        """
        from envharness.layers.sandboxed import SandboxedRules  # It subclasses Rules.

        params = {**(params or {}), **more_params}
        return SandboxedRules(env, source, sandbox, params, timeout, memory_mb)

    def _hook_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What the class was called with, after the env."""
        args, kwargs = self._built_with
        if not args:  # A subclass's own __init__ took the env by keyword.
            kwargs = {key: value for key, value in kwargs.items() if value is not self.inner}
            kwargs.pop("env", None)
        return args[1:], kwargs

    def _load_hooks(self) -> Hooks:
        return LocalHooks(type(self), Rules, *self._hook_arguments())

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        self._seen = None
        self._unfiltered = super().reset(task, seed)
        # The depth keeps two copies of one class in a stack from drawing the same numbers.
        own_seed = derive_seed("rules", self._selected_task, seed, _rules_below(self))
        self._read_state = state_reader(self.inner)
        self._seen = self._hooks.start(own_seed, self._unfiltered, self._read_state)
        return self._seen

    def step(self, action: Action | str) -> Step:
        proposed = as_meant(Action.of(action), self.observe())
        allowed = self._hooks.before(proposed, self._read_state)
        if isinstance(allowed, Blocked):
            executed, real = None, self._blocked_step(allowed)
        else:
            executed, real = allowed, self.inner.step(allowed)
            self._unfiltered = real.observation
        intervention = real.intervention
        shown = real.model_copy(update={"intervention": None}) if intervention else real
        edited = self._hooks.after(executed, shown, self._read_state)
        self._seen = edited.observation
        if edited is real and executed is proposed:
            return real
        changed = executed is not proposed and executed != proposed
        if not intervention and (changed or vars(edited.observation) != vars(real.observation)):
            fields = {"executed": executed, "observation": real.observation}
            intervention = assembled(Intervention, fields)
        if edited.reward != real.reward or edited.terminated != real.terminated:
            self._overreach.add("reward" if edited.reward != real.reward else "terminated")
        trusted = {
            "reward": real.reward,
            "terminated": real.terminated,
            "truncated": real.truncated or edited.truncated,
            "intervention": intervention,
        }
        return assembled(Step, vars(edited) | trusted)

    def _blocked_step(self, blocked: Blocked) -> Step:
        assert self._unfiltered is not None
        text = blocked.reason or self.no_effect_text
        reply: dict[str, Any] = {"text": text, "data": {}, "speaker": "env"}
        if view := self._unfiltered.workspace:  # A Workspace below did not answer this.
            reply["workspace"] = view.model_copy(update={"answers": ""})
            reply["text"] += view.panel and f"\n\n{view.panel}"
        return Step(
            observation=self._unfiltered.model_copy(update=reply),
            refused=True,
            truncated=self.count_step(),
            intervention=Intervention(executed=None, observation=None),
        )

    def observe(self) -> Observation:
        if isinstance(self.inner, OutOfReach):
            return self.inner.observe()
        if self._seen is None:
            raise EnvHarnessError("Call reset() before step() or observe().")
        return self._seen

    def close(self) -> None:
        self._seen = None
        try:
            self._hooks.close()
        finally:
            super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (portable(type(self)),), self.__getstate__()

    def __copy__(self) -> Self:
        """A shallow copy would not turn what `portable` gives back into the class."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        params = "".join(f", {key}={value!r}" for key, value in self.params.items())
        name = self._hooks.name if "_hooks" in vars(self) else type(self).__name__
        return f"{name}({self.inner!r}{params})"


def _blank(cls: type[Rules]) -> Rules:
    return object.__new__(cls)


def _rules_below(layer: Layer) -> int:
    count, below = 0, layer.inner
    while isinstance(below, Layer):
        count += isinstance(below, Rules)
        below = below.inner
    return count


def overreach(env: Env) -> set[str]:
    """The fields of a step that any Rules in the stack have tried to change, and may not."""
    return {field for each in walk(env) if isinstance(each, Rules) for field in each._overreach}
