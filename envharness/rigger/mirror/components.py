"""The mirrored faults as components, which a rig can turn up and down."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from envharness.core.documents import validated
from envharness.core.env import Env
from envharness.core.folders import MIRROR, RUN
from envharness.core.protocols import Component
from envharness.core.records import Episode
from envharness.core.text import shortened
from envharness.dumps.config import LogOptions
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.layers.stack import read_stacks
from envharness.rigger.mirror.fitting import fit
from envharness.rigger.mirror.logs import sample_of
from envharness.rigger.mirror.params import FaultParams, MirrorParams, group_of
from envharness.rigger.mirror.templates import needs_the_reply
from envharness.rollouts.store import stacks_of_run

NAME = "mirrored_faults"
AS_IN_PRODUCTION = 0.4
"""The strength at which faults have production's rates."""
_EPISODES, _SEEDS = 200, 8
_MOST_ALONE = 3
_AFTER_A_FAILURE = ("loop", "repeated_failure", "ignored_error", "early_stop", "skipped_page")


def components_from(source: Path, reading: LogOptions, base: StackSpec) -> list[Component]:
    """For `--from`, which names logs or a mirror's folder."""
    if MIRROR.is_at(source):
        return saved_components(source)
    played = [s.bare().data() for s in stacks_of_run(source).values()] if RUN.is_at(source) else []
    if played == [base.bare().data()]:  # A run on this very env has nothing that it lacks.
        return []
    return mirrored_components(reading.open_dump([source]), base)


def is_mirrored(component: Component) -> bool:
    return getattr(component.build, "func", None) is _layers


def mirrored_components(episodes: Iterable[Episode], base: StackSpec) -> list[Component]:
    """What the episodes show and `base` lacks: all of it, then the commonest faults alone.

    Empty if there is nothing to mirror. It reads a sample of the episodes, the same each time.
    """
    logs, _ = sample_of(episodes, _EPISODES)
    if not logs:
        return []
    with base.model_copy(update={"task": None}).build() as env:
        return components_of(fit(logs, env, seeds=_SEEDS).params)


def saved_components(path: Path) -> list[Component]:
    """The same from a mirror's folder or stack file, as edited, but without a model's Rules."""
    layers = [layer for stack in read_stacks(path).values() for layer in stack.layers]
    return components_in(layers, str(path))


def components_in(layers: Iterable[LayerSpec], origin: str = NAME) -> list[Component]:
    params = next(filter(None, (_params_of(layer, origin) for layer in layers)), None)
    return components_of(params) if params else []


def at_strength(layer: LayerSpec, strength: float) -> LayerSpec:
    """Only the mirrored faults have a dial. Any other layer stays as it is."""
    params = _params_of(layer, NAME)
    return LayerSpec.model_validate(_scaled(params, strength).layer()) if params else layer


def _params_of(layer: LayerSpec, origin: str) -> MirrorParams | None:
    if layer.rules and layer.rules.use == NAME:
        return validated(MirrorParams, layer.rules.params, origin)
    return None


def components_of(params: MirrorParams) -> list[Component]:
    if not (params.faults or params.wording):
        return []
    found = [_component(NAME, "Tools fail and answer as they do in the logs.", params)]
    groups: dict[str, list[FaultParams]] = {}
    for fault in params.faults:
        groups.setdefault(group_of(fault), []).append(fault)
    for number, faults in enumerate(list(groups.values())[:_MOST_ALONE] if groups else [], 1):
        if len(groups) > 1:
            tools = shortened(", ".join(tool for fault in faults for tool in fault.tools), 80)
            summary = f"Calls of {tools} get one fault from the logs: {faults[0].message!r:.120}."
            alone = params.model_copy(update={"faults": faults})
            found.append(_component(f"mirrored_fault_{number}", summary, alone))
    return found


def _component(name: str, summary: str, params: MirrorParams) -> Component:
    modes: list[str] = []
    for fault in params.faults:
        if fault.silent:
            modes.append("unchecked_submit")
        elif fault.takes_effect and not needs_the_reply(fault.message):
            modes += ["blind_retry", "unchecked_submit", *_AFTER_A_FAILURE]
        else:
            modes += _AFTER_A_FAILURE
    return Component(name, summary, tuple(dict.fromkeys(modes)), functools.partial(_layers, params))


def _layers(params: MirrorParams, env: Env, strength: float) -> list[dict[str, Any]]:
    return [_scaled(params, strength).layer()]


def _scaled(params: MirrorParams, strength: float) -> MirrorParams:
    """Below production's strength, the env's own wording comes back in part."""
    times = strength / AS_IN_PRODUCTION
    wording = [
        each.model_copy(update={"rate": round(each.rate * min(1, times), 3)})
        for each in params.wording
    ]
    return params.model_copy(update={"scale": round(params.scale * times, 3), "wording": wording})
