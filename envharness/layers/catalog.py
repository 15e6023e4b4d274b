"""The components that a rig chooses from. Each turns a strength into layers for one task."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pydantic import ValidationError

from envharness.core.env import Env, selected_task
from envharness.core.errors import InputError, SandboxError, SetupError, describe, unknown
from envharness.core.plugins import PluginError, Plugins, raised_by
from envharness.core.protocols import Component, HasComponents
from envharness.core.records import Action
from envharness.core.registry import known_factory
from envharness.core.seeds import derive_seed
from envharness.core.solving import SolverTimeout, plan_for
from envharness.layers.live import env_spec
from envharness.layers.spec import LayerSpec
from envharness.layers.stack import spec_of

Layers = list[dict[str, Any]] | None

FOR_ANY_MODE = "more_tasks"
"""The component that gives every mode more chances to arise."""

_SETBACKS = ("loop", "repeated_failure", "ignored_error", "early_stop", "skipped_page")
_NEW_WORD = "perform"
_STEPS_LEFT_TO_THE_AGENT = 2


def _use(name: str, **params: Any) -> Layers:
    return [{"rules": {"use": name, "params": params}}]


def _scaled(name: str, parameter: str, most: float) -> Callable[[Env, float], Layers]:
    """Sets one parameter in proportion to the strength, up to `most`."""
    return lambda env, strength: _use(name, **{parameter: round(most * strength, 3)})


def _needs_commands(build: Callable[[Env, float], Layers]) -> Callable[[Env, float], Layers]:
    """Applies only where the env lists its commands."""
    return lambda env, strength: build(env, strength) if env.observe().commands else None


def _needs_a_user(build: Callable[[Env, float], Layers]) -> Callable[[Env, float], Layers]:
    def build_if_it_applies(env: Env, strength: float) -> Layers:
        return build(env, strength) if env.observe().on_message == "reply" else None

    return build_if_it_applies


def _plan(env: Env) -> list[Action]:
    try:
        return plan_for(env) or []
    except SolverTimeout:
        return []


def _main_verb(env: Env) -> str | None:
    """What the solution does most."""
    counts = Counter(action.name for action in _plan(env) if action.message is None)
    return counts.most_common(1)[0][0] if counts else None


def _lost_replies(env: Env, strength: float) -> Layers:
    # A task's expected calls are mostly reads, whose lost replies cost an agent nothing.
    verb = None if env.observe().on_message else _main_verb(env)
    return _use("lost_replies", rate=round(0.8 * strength, 3), verbs=[verb] if verb else [])


def _step_budget(env: Env, strength: float) -> Layers:
    least = len(_plan(env)) or env.max_steps // 4
    # Geometric, since one step matters more to a tight budget than to a loose one.
    steps = round(env.max_steps * ((least + 1) / env.max_steps) ** strength)
    return _use("step_budget", steps=steps) if 0 < steps < env.max_steps else None


def _renamed_verb(env: Env, strength: float) -> Layers:
    verb = _main_verb(env)
    return _use("renamed_verb", old=verb, new=_NEW_WORD) if verb else None


def _confirm_submit(env: Env, strength: float) -> Layers:
    seen = env.observe()  # With a user, nothing tells the last message from the others.
    return _use("confirm_submit") if seen.tools and seen.on_message != "reply" else None


def _head_start(env: Env, strength: float) -> Layers:
    plan, done = _plan(env), []
    for _ in range(max(1, round(strength * len(plan)))):
        if len(plan) <= _STEPS_LEFT_TO_THE_AGENT or env.step(plan[0]).refused:
            break
        if env.observe().on_message and env.score().success:
            break  # Only reads and a last word are left.
        done.append(plan[0])
        env.steps_taken = 0  # As in a Setup.
        plan = _plan(env)
    return [{"setup": done}] if done else None


def _detour(env: Env, strength: float) -> Layers:
    rng, walked = random.Random(derive_seed("detour", selected_task(env))), []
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
        if not step.refused:
            walked.append(command)
    return [{"setup": walked}] if walked else None


def _more_tasks(env: Env, strength: float) -> Layers:
    return [{"link": {"env": env_spec(env.unwrapped).model_dump()}}] * max(1, round(6 * strength))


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
        "outages",
        "Now and then several actions in a row fail.",
        ("early_stop",),
        _scaled("outages", "rate", 0.4),
    ),
    Component(
        "unfamiliar_errors",
        "Some actions fail in words that the env never uses.",
        ("ignored_error",),
        _scaled("unfamiliar_errors", "rate", 0.8),
    ),
    Component(
        "cut_replies",
        "Some replies arrive only in part.",
        ("unseen_reference",),
        lambda env, strength: _use("cut_replies", rate=round(0.6 * strength, 3)),
    ),
    Component(
        "empty_replies",
        "Some actions take effect, but their reply is empty.",
        ("blind_retry",),
        lambda env, strength: _use("cut_replies", rate=round(0.6 * strength, 3), keep=0),
    ),
    Component(
        "wrapped_replies",
        "Some replies come inside a header that sounds alarming.",
        ("blind_retry",),
        _scaled("wrapped_replies", "rate", 1.0),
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
        "shuffled_commands",
        "The command list comes in another order.",
        ("wrong_object",),
        _needs_commands(_scaled("shuffled_commands", "rate", 1.0)),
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
        lambda env, strength: _use(
            "distractions", rate=round(min(1, 1.5 * strength), 3), lines=round(1 + 7 * strength)
        ),
    ),
    Component(
        "fading_goal",
        "The task statement is shown only at first.",
        ("early_stop", "forgotten_second", "skipped_treatment", "wrong_object"),
        lambda env, strength: _use("fading_goal", steps=1, rate=round(strength, 3)),
    ),
    Component(
        "unheard_messages",
        "The user misses some messages, and asks for them again.",
        (),
        _needs_a_user(_scaled("unheard_messages", "rate", 0.8)),
    ),
    Component(
        "chatty_user",
        "The user's requests are buried in small talk.",
        (),
        _needs_a_user(lambda env, dial: _use("chatty_user", remarks=round(1 + 7 * dial))),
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
        _confirm_submit,
        eases=True,
    ),
)


COMPONENTS = Plugins[Component](
    "component",
    "envharness.components",
    expected="an eh.Component",
    accepts=lambda component: isinstance(component, Component),
    name_of=lambda component: component.name,
    code_of=lambda component: component.build,
    built_in=[component.name for component in GENERAL_COMPONENTS],
)


def register_component(component: Component) -> None:
    """Offer a component of your own to every rig in this process.

    Call it at the top level of a module, and `--import that_module` gives the command line the
    component too. To use one in a single call, pass it as `components=[...]` instead.

    Args:
        component: The component. It is offered for every env.

    Raises:
        InputError: A built-in component, or one of another module or package, has its name.

    Examples:
        >>> import envharness as eh
        >>> def build(env, strength):
        ...     return [{"rules": {"use": "flaky_actions", "params": {"rate": strength / 10}}}]
        >>> rare = eh.Component("rare_faults", "A few actions fail.", ("gives_up_at_once",), build)
        >>> eh.register_component(rare)
    """
    COMPONENTS.register(component)


def components_for(env_name: str, without: Collection[str] = ()) -> list[Component]:
    """The user's components, the env's own, then the general ones, less those named `without`."""
    factory = known_factory(env_name)
    own: Sequence[Component] = factory.components() if isinstance(factory, HasComponents) else ()
    users = COMPONENTS.all()
    for component in own:
        if component.name in users:
            raise PluginError(
                f"The component {component.name!r}, from {COMPONENTS.origin(component.name)}, has "
                f"the name of one of the env {env_name}'s own. Give it another name."
            )
    components = [*users.values(), *own, *GENERAL_COMPONENTS]
    names = [component.name for component in components]
    if misspelt := sorted(set(without).difference(names)):
        raise unknown("component", misspelt[0], names)
    return [component for component in components if component.name not in without]


def layers_of(component: Component, env: Env, strength: float) -> list[LayerSpec]:
    """A component's layers for the task that `env` was just reset to. Empty if none applies."""
    name = f"component {component.name!r}"
    try:
        built = component.build(env, strength)
    except (SetupError, SolverTimeout, SandboxError):
        raise  # These are about the task or the machine, and not the component.
    except Exception as error:
        raise raised_by(name, f"at strength {strength:g}", error) from error
    try:
        if isinstance(built, Env):
            return _layers_around(env, built)
        if built is None or isinstance(built, list):
            return [LayerSpec.model_validate(layer) for layer in built or []]
    except (InputError, ValidationError) as error:
        problem = describe(error).rstrip(".")
        raise PluginError(f"The {name} gave a layer that cannot be saved: {problem}.") from None
    raise PluginError(
        f"The {name} gave {built!r:.80}. It must return the env inside its layers, a list of "
        "layers as a stack file has them, or None."
    )


def _layers_around(env: Env, wrapped: Env) -> list[LayerSpec]:
    if wrapped.unwrapped is not env.unwrapped:
        raise InputError("it does not wrap the env that it was given")
    return spec_of(wrapped).layers[len(spec_of(env).layers) :]


def exercising(mode: str, env_name: str) -> list[str]:
    """The components made for a mode; or else the one that gives any mode more chances to arise."""
    harder = [component for component in components_for(env_name) if not component.eases]
    return [component.name for component in harder if mode in component.modes] or [FOR_ANY_MODE]
