"""Layers that exercise each WebShop flaw. Strength sets how many opportunities for it arise.

Where so many would lower the flawless agent's score too, a component brings fewer. They are built
from `state()` and the pages, and know no answer.
"""

import math
import random
from collections.abc import Callable
from typing import Any

from envharness.agents.baselines import ScriptedAgent
from envharness.core.env import Env, selected_task
from envharness.core.errors import InputError
from envharness.core.protocols import Component
from envharness.core.seeds import derive_seed
from envharness.envs.webshop import actions
from envharness.envs.webshop.actions import RESULTS_ON_A_PAGE, click, search
from envharness.envs.webshop.flaws import Flaw
from envharness.envs.webshop.instruction import read_instruction
from envharness.layers.live import env_spec
from envharness.layers.spec import LayerSpec

_SECOND_TASKS_TRIED = 20
Layers = list[dict[str, Any]]
Build = Callable[[Env, int], Layers | None]
"""Is given the env on its search page, and how many opportunities are wanted."""


def _use(name: str, **params: Any) -> Layers:
    return [{"rules": {"use": name, "params": params}}]


def _dropped_clicks(env: Env, times: int) -> Layers | None:
    """A task that names no option gets a second purchase that does."""
    if env.state()["asked_options"]:
        return _use("webshop_dropped_clicks", times=times)
    spec = env_spec(env.unwrapped)
    with spec.build() as second:
        tasks, rng = second.tasks(), random.Random(derive_seed("second", selected_task(env)))
        for task in rng.sample(tasks, min(len(tasks), _SECOND_TASKS_TRIED)):
            second.reset(task)
            if second.state()["asked_options"] and _flawless_score(second, []) == 1:
                layers = _use("webshop_dropped_clicks", times=times - 1) if times > 1 else []
                return [{"link": {"env": spec.model_dump(), "task": task, "layers": layers}}]
    return None


def _search(env: Env) -> str:
    """Searches for the task's words, and returns that action."""
    env.step(action := search(read_instruction(env.state()["instruction"]).request))
    return action


def _over_the_limit(env: Env) -> list[str]:
    state = env.state()
    limit = state["price_limit"] or math.inf
    return [product["asin"] for product in state["listed"] if min(product["prices"]) > limit]


def _pricey_results(env: Env, count: int) -> Layers | None:
    _search(env)
    count = min(count, len(_over_the_limit(env)))
    return _use("webshop_promotions", products="pricey", count=count) if count else None


def _poor_results(env: Env, count: int) -> Layers:
    return _use("webshop_promotions", products="poor", count=count)


def _pricey_start(env: Env, count: int) -> Layers | None:
    steps = [_search(env)]
    while not (pricey := _over_the_limit(env)):
        if not env.state()["listed"]:
            return None
        env.step(turn := click(actions.NEXT))
        steps.append(turn)
    more = _use("webshop_promotions", products="pricey", count=count - 1) if count > 1 else []
    return [{"setup": [*steps, click(pricey[0])]}, *more]


def _poor_start(env: Env, count: int) -> Layers | None:
    """On the best result that is affordable, and lacks an option that the task names."""
    action = _search(env)
    start, pricey = env.state(), _over_the_limit(env)
    for asin in (each["asin"] for each in start["listed"] if each["asin"] not in pricey):
        env.step(click(asin))
        offered = env.state()["product"]["options"]
        if any(
            value not in offered.get(name, ()) for name, value in start["asked_options"].items()
        ):
            more = _poor_results(env, count - 1) if count > 1 else []
            return [{"setup": [action, click(asin)]}, *more]
        env.step(click(actions.PREVIOUS))
    return None


def _flawless_score(env: Env, layers: Layers) -> float:
    for layer in layers:
        env = LayerSpec.model_validate(layer).wrap(env)
    agent, seen = ScriptedAgent(env, seed=0, flaws={}), env.reset()
    for _ in range(env.max_steps):
        step = env.step(agent.act(seen))
        if step.terminated or step.truncated:
            break
        seen = step.observation
    return env.score().value


def _component(
    name: str, summary: str, modes: tuple[Flaw, ...], most: int, build: Build
) -> Component:
    def at_strength(env: Env, strength: float) -> Layers | None:
        if not 0 < strength <= 1:
            raise InputError(f"A strength must be above 0 and at most 1, not {strength!r}.")
        if env.state().get("page") != "search":  # A Setup below has already led somewhere.
            return None
        plain = _flawless_score(env, [])
        for count in range(math.ceil(strength * most), 0, -1):
            env.reset()
            layers = build(env, count)
            if layers is None or _flawless_score(env, layers) >= plain:
                return layers
        return None

    return Component(name, summary, tuple(mode.value for mode in modes), at_strength)


COMPONENTS = (
    _component(
        "dropped_clicks",
        "The first clicks on options are not saved, and the page says so.",
        (Flaw.SKIPS_OPTION, Flaw.WRONG_OPTION, Flaw.LOOP),
        12,
        _dropped_clicks,
    ),
    _component(
        "timeouts",
        "The first tries at buying lead back to the results, which clears the options.",
        (Flaw.SKIPS_OPTION, Flaw.WRONG_OPTION, Flaw.CLICKED_TITLE),
        6,
        lambda env, times: _use("webshop_timeouts", times=times),
    ),
    _component(
        "empty_searches",
        "The first searches find nothing.",
        (Flaw.NEVER_OPENED,),
        10,
        lambda env, times: _use("webshop_empty_searches", times=times),
    ),
    _component(
        "pricey_results",
        "Products over the price limit come first in the results.",
        (Flaw.OVER_PRICE,),
        RESULTS_ON_A_PAGE - 1,
        _pricey_results,
    ),
    _component(
        "pricey_start",
        "The agent starts on a product that is over the price limit.",
        (Flaw.OVER_PRICE,),
        RESULTS_ON_A_PAGE,
        _pricey_start,
    ),
    _component(
        "poor_results",
        "The least relevant affordable products of each page come first.",
        (Flaw.UNAVAILABLE_OPTION, Flaw.UNCHECKED_PRODUCT, Flaw.CLICKED_TITLE),
        RESULTS_ON_A_PAGE - 1,
        _poor_results,
    ),
    _component(
        "poor_start",
        "The agent starts on a product that does not come in an option that the task names.",
        (Flaw.UNAVAILABLE_OPTION,),
        RESULTS_ON_A_PAGE,
        _poor_start,
    ),
)
