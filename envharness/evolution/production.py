"""What production's logs show, and the env with production's faults at any level of their dial."""

from typing import Literal

from pydantic import Field

from envharness.core.protocols import Component
from envharness.core.records import Finding, Record
from envharness.evolution.dials import strength_at, top_level
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.rigger.mirror.components import AS_IN_PRODUCTION, at_strength, components_in
from envharness.rigger.mirror.result import MirroredFault

PRODUCTION = "production"
TOP_LEVEL = top_level(AS_IN_PRODUCTION)


class Production(Record):
    version: Literal[1] = 1
    successes: int = 0
    failures: int = 0
    findings: list[Finding] = Field(default_factory=list)
    """The agent's own causes of failure."""
    faults: list[MirroredFault] = Field(default_factory=list)
    rewordings: int = 0
    rules: str = ""
    """A model's account of the Rules that it wrote for the mirror."""
    caveats: list[str] = Field(default_factory=list)
    layers: list[LayerSpec] = Field(default_factory=list)
    """What the mirror adds to the clean env."""

    def around(self, clean: StackSpec, level: int = 0) -> StackSpec:
        """At level 0, faults have production's rates."""
        strength = strength_at(level, AS_IN_PRODUCTION)
        return clean.with_layers([*clean.layers, *(at_strength(x, strength) for x in self.layers)])

    def components(self) -> list[Component]:
        return components_in(self.layers)
