"""The dials on the ready-made layers: how a strength becomes a layer for one task."""

import random
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from envharness.core.env import Env
from envharness.core.errors import unknown
from envharness.core.protocols import Component, HasComponents
from envharness.core.records import Action
from envharness.core.registry import env_spec, known_factory
from envharness.core.seeds import derive_seed
from envharness.core.solving import SolverTimeout, plan_for

Layers = list[dict[str, Any]] | None

_SETBACKS = ("loop", "repeated_failure", "ignored_error", "early_stop", "skipped_page")
_NEW_WORD = "perform"
_STEPS_LEFT_TO_THE_AGENT = 2


def _use(name: str, **params: Any) -> Layers:
    return [{"rules": {"use": name, "params": params}}]


def _scaled(name: str, parameter: str, most: float) -> Callable[[Env, float], Layers]:
    return lambda env, strength: _use(name, **{parameter: round(most * strength, 3)})


def _needs_commands(build: Callable[[Env, float], Layers]) -> Callable[[Env, float], Layers]:
    return lambda env, strength: build(env, strength) if env.observe().commands else None


def _plan(env: Env) -> list[Action]:
    try:
        return plan_for(env) or []
    except SolverTimeout:
        return []


def _main_verb(env: Env) -> str | None:
    """What the solution does most."""
    counts = Counter(action.name for action in _plan(env))
    return counts.most_common(1)[0][0] if counts else None


def _lost_replies(env: Env, strength: float) -> Layers:
    verb = _main_verb(env)
    return _use("lost_replies", rate=round(0.8 * strength, 3), verbs=[verb] if verb else [])


def _step_budget(env: Env, strength: float) -> Layers:
    least = len(_plan(env)) or env.max_steps // 4
    # Geometric, since one step matters more to a tight budget than to a loose one.
    steps = round(env.max_steps * ((least + 1) / env.max_steps) ** strength)
    return _use("step_budget", steps=steps) if 0 < steps < env.max_steps else None


def _renamed_verb(env: Env, strength: float) -> Layers:
    verb = _main_verb(env)
    return _use("renamed_verb", old=verb, new=_NEW_WORD) if verb else None


def _head_start(env: Env, strength: float) -> Layers:
    plan, done = _plan(env), []
    for _ in range(max(1, round(strength * len(plan)))):
        if len(plan) <= _STEPS_LEFT_TO_THE_AGENT or env.step(plan[0]).refused:
            break
        done.append(plan[0])
        env.steps_taken = 0  # As in a Setup.
        plan = _plan(env)
    return [{"setup": done}] if done else None


def _detour(env: Env, strength: float) -> Layers:
    rng, walked = random.Random(derive_seed("detour", env._task_id)), []
    for _ in range(round(1 + 11 * strength)):
        by_verb: dict[str, list[str]] = {}
        commands = env.observe().commands or []
        # Where commands name things, the bare ones (look, help) seldom change anything.
        for command in [command for command in commands if " " in command] or commands:
            by_verb.setdefault(Action(text=command).name, []).append(command)
        if not by_verb:
            break
        command = rng.choice(rng.choice(list(by_verb.values())))
        step = env.step(command)
        if step.terminated or step.truncated:
            break
        walked += [] if step.refused else [command]
    return [{"setup": walked}] if walked else None


def _more_tasks(env: Env, strength: float) -> Layers:
    return [{"link": {"env": env_spec(env.unwrapped)}}] * max(1, round(6 * strength))


GENERAL_COMPONENTS = (
    Component(
        "flaky_actions",
        "Some actions fail, and work when they are tried again.",
        _SETBACKS,
        _scaled("flaky_actions", "rate", 0.8),
    ),
    Component(
        "lost_replies",
        "Some actions take effect, but their reply is an error.",
        ("blind_retry", "ignored_error", "unchecked_submit"),
        _lost_replies,
    ),
    Component(
        "cooldown",
        "After a run of actions, the next is refused.",
        _SETBACKS,
        lambda env, strength: _use("cooldown", every=max(1, round(2 / strength))),
    ),
    Component(
        "terse_errors",
        "A refused action no longer says why.",
        ("ignored_error", "repeated_failure"),
        _scaled("terse_errors", "rate", 1.0),
    ),
    Component(
        "hidden_commands",
        "The command list is withheld.",
        ("invalid_action", "wrong_verb", "unseen_reference"),
        _needs_commands(_scaled("hidden_commands", "rate", 1.0)),
    ),
    Component(
        "stale_commands",
        "The command list offers commands that no longer work.",
        ("invalid_action", "unseen_reference", "repeated_failure", "acted_from_afar"),
        _needs_commands(lambda env, dial: _use("stale_commands", count=round(1 + 11 * dial))),
    ),
    Component(
        "renamed_verb",
        "A command's first word changes.",
        ("invalid_action", "wrong_verb"),
        _needs_commands(_renamed_verb),
    ),
    Component(
        "distractions",
        "Irrelevant lines follow some observations.",
        ("overlooked_target", "ignored_error"),
        lambda env, strength: _use("distractions", rate=1.0, lines=round(1 + 7 * strength)),
    ),
    Component(
        "fading_goal",
        "The task statement is shown only at first.",
        ("early_stop", "forgotten_second", "skipped_treatment", "wrong_object"),
        lambda env, strength: _use("fading_goal", steps=max(1, round(1 / strength))),
    ),
    Component("step_budget", "The episode is cut short.", ("loop", "out_of_steps"), _step_budget),
    Component("more_tasks", "Further tasks follow, and all must be won.", (), _more_tasks),
    Component("detour", "The agent starts after a random walk.", (), _needs_commands(_detour)),
    Component(
        "head_start", "The agent starts partway along a solution.", (), _head_start, eases=True
    ),
    Component(
        "no_repeats",
        "An action that keeps giving the same reply is stopped, with a warning.",
        ("loop", "repeated_failure"),
        lambda env, strength: _use("no_repeats", times=max(1, round(4 - 3 * strength))),
        eases=True,
    ),
    Component(
        "confirm_submit",
        "The first attempt to finish is turned back.",
        ("early_stop", "unchecked_submit"),
        lambda env, strength: _use("confirm_submit") if env.observe().tools else None,
        eases=True,
    ),
)


def components_for(env_name: str, without: Collection[str] = ()) -> list[Component]:
    """An env's own components, then the general ones. Each name in `without` must be of one."""
    factory = known_factory(env_name)
    own = factory.components() if isinstance(factory, HasComponents) else ()
    components = [*own, *GENERAL_COMPONENTS]
    names = [component.name for component in components]
    for name in sorted(set(without).difference(names)):
        raise unknown("component", name, names)
    return [component for component in components if component.name not in without]


def exercising(mode: str, env_name: str) -> list[str]:
    """The components made for a mode; or else the one that gives any mode more chances to arise."""
    harder = [component for component in components_for(env_name) if not component.eases]
    return [component.name for component in harder if mode in component.modes] or ["more_tasks"]
