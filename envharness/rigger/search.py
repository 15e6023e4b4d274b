"""The `search` designer: picks components by the findings and the profile, and tunes them."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envharness.core.protocols import Component
from envharness.core.records import Finding
from envharness.rigger.designs import FIRST_STRENGTH, Design
from envharness.rigger.objectives import SuccessBand
from envharness.rigger.records import Brief, Feedback, Proposals, Reason
from envharness.rigger.tuning import USUAL_MISS, Tuner, Tuning

_TASKS_BEFORE_GIVING_UP = 5
_NEAR = 0.35
"""A miss this small may be chance, so a task within it is tried both harder and easier."""
_LEAST_MOVE = 0.1
"""A component that cut the miss by this much at full strength is worth building on."""

_Choice = tuple[str | None, Component]
"""A mode to aim at, and a component."""


@dataclass(frozen=True)
class _Start:
    """Components to build on, and by how much the task misses the objective with only those."""

    under: Sequence[tuple[Component, float]]
    miss: float


class SearchDesigner:
    def proposals(self, brief: Brief) -> Proposals:
        return _Search(brief).proposals()


class _Search:
    def __init__(self, brief: Brief) -> None:
        self._brief, self._tuner = brief, Tuner(brief)
        self._saw_too_hard = False

    def proposals(self) -> Proposals:
        plain = _Start([], self._brief.plain_miss or USUAL_MISS)
        if plain.miss > -_NEAR:
            yield from self._harden(plain, give_up_if_too_hard=True)
            if not self._saw_too_hard and plain.miss > _NEAR:
                return
        for mode, component in self._ranked(eases=True):
            start = _Start([], min(plain.miss, -USUAL_MISS))
            results = yield from self._tune(component, mode, start)
            if overshot := [each for each in results if each.attempt.rejected is Reason.TOO_EASY]:
                yield from self._harden(self._on_top_of(component, overshot[-1]))
        if plain.miss > -2 * _NEAR:
            yield from self._harden(plain)

    def _harden(self, start: _Start, *, give_up_if_too_hard: bool = False) -> Proposals:
        for mode, component in self._ranked(eases=False):
            if any(component is below for below, _ in start.under):
                continue
            results = yield from self._tune(component, mode, start)
            reasons = {each.attempt.rejected for each in results}
            if give_up_if_too_hard and reasons == {Reason.TOO_HARD}:
                self._saw_too_hard = True
                if start.miss < _NEAR:  # Otherwise it is this component that is too coarse.
                    return
            is_spent = reasons == {Reason.TOO_EASY} and results[-1].attempt.proposal.strength == 1
            if is_spent and not start.under:
                further = self._on_top_of(component, results[-1])
                if start.miss - further.miss >= _LEAST_MOVE:
                    yield from self._add_one_more(further)

    def _add_one_more(self, start: _Start) -> Proposals:
        """The best component that is not in the stack yet."""
        for mode, component in self._ranked(eases=False):
            is_new = all(component is not below for below, _ in start.under)
            if is_new and (yield from self._tune(component, mode, start)):
                return

    def _on_top_of(self, component: Component, result: Feedback) -> _Start:
        strength = result.attempt.proposal.strength or 1.0
        return _Start([(component, strength)], self._brief.objective.miss(result.episodes))

    def _ranked(self, *, eases: bool) -> Iterator[_Choice]:
        """By their record on earlier tasks, and until they have one, by their promise."""
        accepted, tried = Counter[tuple[str | None, ...]](), Counter[tuple[str | None, ...]]()
        for result in self._brief.earlier:
            tried.update({(a.proposal.mode, a.proposal.component) for a in result.attempts})
            if result.accepted:
                accepted[result.accepted.proposal.mode, result.accepted.proposal.component] += 1
        records = []
        for promise, mode, component in self._promising(eases):
            key = mode, component.name
            if eases or accepted[key] or tried[key] < _TASKS_BEFORE_GIVING_UP:
                records.append(((accepted[key] + promise) / (tried[key] + 2), mode, component))
        for _, mode, component in sorted(records, key=lambda record: -record[0]):
            yield mode, component

    def _promising(self, eases: bool) -> Iterator[tuple[float, str | None, Component]]:
        """A promise of 1 is an even chance of being accepted."""
        brief = self._brief
        components = {c.name: c for c in brief.components if c.eases == eases}
        for name in brief.mirrored if not eases else ():
            yield 2.0, None, components.pop(name)
        if brief.profile and not eases:
            for place, probe in enumerate(brief.profile.probes):
                if component := components.pop(probe.component, None):
                    yield (1.5 if probe.breaks else 0.2) * 0.9**place, None, component
        findings: list[Finding | None] = [*brief.targets] or [None]
        for place, finding in enumerate(findings):
            mode = finding.mode if finding else None
            by_model = finding.components if finding and finding.kind == "model" else []
            named = [c for c in components.values() if mode in c.modes or c.name in by_model]
            for component in components.values():
                if named and component not in named and component.modes:
                    continue
                promise = (0.5 if named and component not in named else 1.0) * 0.45**place
                # A head start works whatever the agent is; a warning needs one that reads.
                yield promise + 2 * (component.name == "head_start"), mode, component

    def _tune(self, component: Component, mode: str | None, start: _Start) -> Tuning:
        design = Design.of_component(component, mode, start.under)
        strength, reused_from = first_strength(self._brief, design, start.miss)
        return self._tuner.tune(design, strength, start.miss, reused_from)


def first_strength(brief: Brief, design: Design, miss: float) -> tuple[float, str | None]:
    """What was accepted for similar tasks, scaled to how far this one has to move, and where."""
    name = design.name
    earlier = [
        (result, result.accepted.proposal.strength or 1.0)
        for result in brief.earlier
        if result.accepted and result.accepted.proposal.design == name
    ]
    similar = [pair for pair in earlier if pair[0].task_type == brief.task_type]
    chosen = similar if len(similar) >= 3 else earlier
    probes = brief.profile.probes if brief.profile else []
    probed = next((p.strength for p in probes if p.component == name and p.strength), None)
    strength = statistics.median(s for _, s in chosen) if chosen else probed or FIRST_STRENGTH
    if not design.eases:
        strength *= min(1.0 if chosen or probed else 1.2, max(0.3, miss / 0.5))
    if not chosen and isinstance(brief.objective, SuccessBand) and brief.objective.low == 0:
        strength /= 2  # Nothing is too hard for this band, so an overshoot would never be undone.
    return strength, chosen[-1][0].task if chosen else None
