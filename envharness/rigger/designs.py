"""A design: layers with one dial, which can be fitted to any task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from envharness.core.protocols import Component
from envharness.core.seeds import derive_seed
from envharness.layers.catalog import layers_of
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.rigger.records import Dial, Proposal

WEAKEST = 0.02
FIRST_STRENGTH = 0.4


@dataclass(frozen=True)
class Design:
    """A component, perhaps on top of others; or the layers that a model wrote, with their dials."""

    mode: str | None
    rationale: str
    component: Component | None = None
    under: Sequence[tuple[Component, float]] = ()
    """Components that stay at a fixed strength."""
    written: Sequence[LayerSpec] = ()
    dials: Sequence[Dial] = ()

    @staticmethod
    def of_component(
        component: Component, mode: str | None, under: Sequence[tuple[Component, float]] = ()
    ) -> "Design":
        return Design(mode, component.summary, component, under)

    @staticmethod
    def behind(proposal: Proposal, components: Mapping[str, Component]) -> "Design | None":
        """None if it needs a component that is not on offer."""
        if proposal.component is None:
            dials = proposal.dials
            written = [_with_params(layer, _settings(dials, 1.0)) for layer in proposal.layers]
            return Design(proposal.mode, proposal.rationale, written=written, dials=dials)
        if not {proposal.component, *dict(proposal.under)} <= components.keys():
            return None
        under = [(components[name], strength) for name, strength in proposal.under]
        return Design.of_component(components[proposal.component], proposal.mode, under)

    @property
    def name(self) -> str:
        """The same for every task and strength."""
        if self.component is None:
            layers = [_with_params(layer, _settings(self.dials, 1.0)) for layer in self.written]
            return f"model-{derive_seed(repr(layers), repr(list(self.dials))):08x}"
        fixed = [f"{component.name}@{strength:g}" for component, strength in self.under]
        return "+".join([*fixed, self.component.name])

    @property
    def eases(self) -> bool:
        return bool(self.component and self.component.eases)

    @property
    def starts_easier(self) -> bool:
        """Whether it is for tasks that are too hard."""
        return self.eases or any(component.eases for component, _ in self.under)

    @property
    def has_dial(self) -> bool:
        return bool(self.component or self.dials)

    def at(self, base: StackSpec, task: str, strength: float) -> Proposal | None:
        """None if it does not apply to this task."""
        strength = round(min(1.0, max(WEAKEST, strength)), 3)
        layers = [_with_params(layer, _settings(self.dials, strength)) for layer in self.written]
        for component, dial in [*self.under, (self.component, strength)] if self.component else ():
            with base.with_layers([*base.layers, *layers]).build() as env:
                env.reset(task, seed=0)
                if not (added := layers_of(component, env, dial)):
                    return None
            layers += added
        return Proposal(
            layers=layers,
            mode=self.mode,
            rationale=self.rationale,
            design=self.name,
            component=self.component.name if self.component else None,
            strength=strength if self.has_dial else None,
            under=[(component.name, dial) for component, dial in self.under],
            dials=list(self.dials),
        )


def _settings(dials: Sequence[Dial], strength: float) -> dict[str, Any]:
    return {dial.name: dial.at(strength) for dial in dials}


def _with_params(layer: LayerSpec, params: dict[str, Any]) -> LayerSpec:
    if not (layer.rules and params):
        return layer
    return layer.with_settings(layer.rules.model_copy(update={"params": params}))
