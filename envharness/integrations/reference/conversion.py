"""Turns one saved task into a stack, and plays it to see that it works."""

import contextlib
import functools
from collections.abc import Mapping
from importlib import resources
from typing import Any

from envharness.agents.baselines import RandomAgent, ReplayAgent
from envharness.core.documents import validated
from envharness.core.env import Env
from envharness.core.errors import InputError
from envharness.core.protocols import Agent
from envharness.core.records import Action
from envharness.core.solving import SolverTimeout, plan_for
from envharness.integrations.reference.formats import Saved
from envharness.integrations.reference.review import unsupported
from envharness.layers.spec import StackSpec
from envharness.rollouts.loop import play


def convert(
    saved: Saved, options: Mapping[str, Any], ignore_unsupported: bool
) -> tuple[StackSpec, list[str]]:
    """The stack, and notes on how it differs from what was saved."""
    ignored = [
        found for code in saved.layers if isinstance(code, str) for found in unsupported(code)
    ]
    if ignored and not ignore_unsupported:
        raise InputError(f"{' '.join(ignored)} --ignore-unsupported imports the rest.")
    notes = [*saved.notes, *(f"Ignored: {found}" for found in ignored)]
    layers: list[dict[str, Any]] = []

    def stack() -> StackSpec:
        data = {"env": {**saved.env, **options}, "task": saved.task, "layers": layers}
        return validated(StackSpec, data, "The stack")

    for layer in saved.layers:
        if isinstance(layer, str):
            params = {
                "code": layer,
                "command_argument": saved.command_argument,
                "ignore_unsupported": ignore_unsupported,
            }
            layers.append(
                {"rules": {"source": _adapter(), "params": {k: v for k, v in params.items() if v}}}
            )
        else:
            with stack().build() as below:
                kept = _effective(below, layer, notes)
            layers += [{"setup": kept}] if kept else []
    with (spec := stack()).build() as env:
        _try_out(env)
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
    env.reset()
    agents: list[Agent] = [RandomAgent()]
    with contextlib.suppress(SolverTimeout):
        if plan := plan_for(env):
            agents.append(ReplayAgent(plan))
    for agent in agents:
        # Rules may well block the plan, so that the agent runs out of actions.
        if (fault := play(env, agent).error) and fault.source != "agent":
            raise InputError(f"It fails when played: {fault.message}")
