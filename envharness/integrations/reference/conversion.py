"""Turns one saved task into a stack, and plays it to see that it works."""

import contextlib
import functools
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

from envharness.agents.baselines import RandomAgent, ReplayAgent
from envharness.core.documents import validated
from envharness.core.env import Env
from envharness.core.errors import InputError, RulesError
from envharness.core.protocols import Agent
from envharness.core.records import Action
from envharness.core.solving import SolverTimeout, plan_for
from envharness.integrations.reference.formats import Saved
from envharness.integrations.reference.review import unsupported
from envharness.layers.spec import StackSpec
from envharness.rollouts.loop import play

_FROM_ADAPTER = re.compile(r"ImportedRules\.\w+ raised \w+: (.*) \(line \d+: raise .*\)", re.DOTALL)


class _Overreach(InputError):
    """While they were played, the Rules changed the reward or the state."""


def convert(
    saved: Saved, options: Mapping[str, Any], ignore_unsupported: bool
) -> tuple[StackSpec, list[str]]:
    """The stack, and notes on how it differs from what was saved."""
    ignored = [
        found for code in saved.layers if isinstance(code, str) for found in unsupported(code)
    ]
    if ignored and not ignore_unsupported:
        raise InputError(f"{' '.join(ignored)} --ignore-unsupported imports the rest.")
    try:
        spec, notes = _played(saved, options, is_strict=True)
    except _Overreach as found:
        if not ignore_unsupported:
            raise InputError(f"{found} --ignore-unsupported imports the rest.") from None
        ignored = ignored or [str(found)]
    if ignore_unsupported:
        spec, notes = _played(saved, options, is_strict=False)
    return spec, [*saved.notes, *(f"Ignored: {found}" for found in ignored), *notes]


def _played(
    saved: Saved, options: Mapping[str, Any], is_strict: bool
) -> tuple[StackSpec, list[str]]:
    notes: list[str] = []
    layers: list[dict[str, Any]] = []
    settings = {"command_argument": saved.command_argument, "ignore_unsupported": not is_strict}

    def stack() -> StackSpec:
        data = {"env": {**saved.env, **options}, "task": saved.task, "layers": layers}
        return validated(StackSpec, data, "The stack")

    try:
        for layer in saved.layers:
            if isinstance(layer, str):
                params = {"code": layer, **{key: value for key, value in settings.items() if value}}
                layers.append({"rules": {"params": params, "source": _adapter()}})
                continue
            with stack().build() as below:
                kept = _effective(below, layer, notes)
            layers += [{"setup": kept}] if kept else []
        with (spec := stack()).build() as env:
            env.reset()
            if any("rules" in layer for layer in layers):
                _try_out(env)
    except RulesError as error:
        # The adapter's own name and line would only hide those of the imported code.
        message = found[1] if (found := _FROM_ADAPTER.fullmatch(str(error))) else str(error)
        kind = _Overreach if "Only the env decides" in message else InputError
        raise kind(f"It fails when played: {message}.") from None
    return spec, notes


@functools.cache
def _adapter() -> str:
    return resources.files(__package__).joinpath("adapter.py").read_text(encoding="utf-8")


def _effective(env: Env, actions: list[Action], notes: list[str]) -> list[Action]:
    """The reference lets a Setup action fail, where ours is an error."""
    env.reset()
    kept = []
    for number, action in enumerate(actions, 1):
        step = env.step(action)
        env.steps_taken = 0
        if step.terminated:
            raise InputError(f"Setup action {number}, {action.text!r}, ends the episode.")
        if step.refused:
            notes.append(f"Left out Setup action {number}, {action.text!r}, which the env refuses.")
        else:
            kept.append(action)
    return kept


def _try_out(env: Env) -> None:
    """A random walk provokes the hooks, and the solver's plan reaches the step that is rewarded."""
    agents: list[Agent] = [RandomAgent()]
    with contextlib.suppress(SolverTimeout):
        if plan := plan_for(env):
            agents.append(ReplayAgent(plan))
    for agent in agents:
        if (fault := play(env, agent).error) and fault.source != "agent":
            raise (RulesError if fault.source == "rules" else InputError)(fault.message)
