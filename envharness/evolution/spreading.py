"""Carries designs over to more tasks. The gates judge each stack, and no rollout is spent."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from envharness.core.errors import InputError, RulesError, SetupError
from envharness.core.plugins import PluginError
from envharness.core.protocols import Component
from envharness.core.records import Action, Finding
from envharness.evolution.weights import ORIGINAL, Group
from envharness.layers.catalog import layers_of
from envharness.layers.spec import LayerSpec, StackSpec
from envharness.rigger.designs import FIRST_STRENGTH
from envharness.rigger.gates.check import run_gates_on_design
from envharness.rigger.gates.problems import Gate, LayersBreakTheEnv
from envharness.rigger.mirror.components import is_mirrored
from envharness.rigger.records import Profile, Proposal, Reason

_TRIES_FOR_A_STACK = 4
_WEAKEST = 0.1
DOES_NOT_APPLY, NOT_ADMITTED = "does_not_apply", "not_admitted"
Plays = Sequence[Sequence[Action]]


@dataclass(frozen=True)
class Design:
    """A component at a strength, or else the very layers that a model wrote."""

    origin: str
    mode: str | None = None
    component: Component | None = None
    strength: float = 1.0
    layers: Sequence[LayerSpec] = ()

    def stack_for(self, base: StackSpec, task: str, wins: Plays = ()) -> StackSpec | str:
        """Or why there is none: mostly a gate's name. Without a solver, `wins` must prove it."""
        try:
            if not (layers := self._layers_for(base, task)):
                return DOES_NOT_APPLY
            spec = base.model_copy(update={"task": task, "layers": [*base.layers, *layers]})
            checked = run_gates_on_design(spec, base, task, wins)
        except PluginError:
            raise
        except (InputError, RulesError, SetupError):
            return Gate.LOADS
        except LayersBreakTheEnv:
            return Reason.ERRORS
        dial = self.component and {"component": self.component.name, "strength": self.strength}
        record = {"origin": self.origin, "finding": {"mode": self.mode}, **(dial or {})}
        proven = spec.model_copy(update={"witness": checked.witness, "rigged": record})
        return proven if checked.ok else checked.problems[0].gate

    def _layers_for(self, base: StackSpec, task: str) -> Sequence[LayerSpec]:
        if self.component is None:
            return self.layers
        with base.build() as env:
            env.reset(task, seed=0)
            return layers_of(self.component, env, self.strength)


def diagnosed_designs(
    accepted: Sequence[Proposal],
    targets: Sequence[Finding],
    components: Sequence[Component],
    profile: Profile | None = None,
) -> list[Design]:
    """What the rig accepted, and what broke the agent in its probes.

    A mode that neither reached gets the components made for it.
    """
    by_name = {component.name: component for component in components}
    designs = [
        Design("rig", p.mode, by_name.get(p.component or ""), p.strength or 1.0, p.layers)
        for p in accepted
    ]
    used = {proposal.component for proposal in accepted}
    designs += [
        Design("profile", probe.mode, by_name[probe.component], probe.strength or 1.0)
        for probe in (profile.probes if profile else ())
        if probe.breaks and not probe.only_cuts_short and probe.component in by_name.keys() - used
    ]
    reached = {design.mode for design in designs if not _eases(design)}
    return designs + [
        Design("diagnosis", finding.mode, component, FIRST_STRENGTH)
        for finding in targets
        for component in components
        if finding.mode in component.modes and finding.mode not in reached
        if not (component.eases or is_mirrored(component))  # Production has a lane of its own.
    ]


def aimed(
    designs: Sequence[Design], tasks: Sequence[str], groups: Iterable[Group], rng: random.Random
) -> Iterator[tuple[Design, str]]:
    """Harder designs go first to tasks that were always won, and easier ones only to those lost."""
    latest = {group.task: set(group.outcomes) for group in groups if group.stack == ORIGINAL}
    by_outcomes = defaultdict(list)
    for task in rng.sample(tasks, len(tasks)):
        by_outcomes[frozenset(latest.get(task, ()))].append(task)
    won, lost, unplayed, mixed = map(frozenset, ({True}, {False}, (), {True, False}))
    to_harden = itertools.cycle(by_outcomes[won] + by_outcomes[unplayed] + by_outcomes[mixed])
    to_ease, left = iter(by_outcomes[lost]), list(designs)
    while left:
        for design in left[:]:
            if (next_task := next(to_ease if _eases(design) else to_harden, None)) is None:
                left.remove(design)
            else:
                yield design, next_task


def at_random(
    components: Sequence[Component], tasks: Sequence[str], rng: random.Random
) -> Iterator[tuple[Design, str]]:
    while components:
        strength = round(rng.uniform(_WEAKEST, 1), 3)
        yield Design("random", None, rng.choice(components), strength), rng.choice(tasks)


def spread(
    base: StackSpec,
    candidates: Iterable[tuple[Design, str]],
    count: int,
    wins: Mapping[str, Plays],
    keep: Callable[[StackSpec], bool],
) -> Counter[str]:
    """Offers stacks until `count` are kept, or too many fail. Returns why they failed."""
    rejected, kept = Counter[str](), 0
    for design, task in itertools.islice(candidates, count * _TRIES_FOR_A_STACK):
        if isinstance(stack := design.stack_for(base, task, wins.get(task, ())), str):
            rejected[str(stack)] += 1
        elif not keep(stack):
            rejected[NOT_ADMITTED] += 1
        elif (kept := kept + 1) == count:
            break
    return rejected


def _eases(design: Design) -> bool:
    return bool(design.component and design.component.eases)
