"""Plays a stack, and variants of it with layers left out, on one task for the gates."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self, TypeVar

from envharness.agents.baselines import ReplayAgent
from envharness.core.env import Env, VerdictChanged
from envharness.core.errors import RAISED_BY_A_TOOL, RulesError
from envharness.core.masking.mask import excerpt
from envharness.core.protocols import Agent
from envharness.core.records import Action, Episode
from envharness.layers.spec import LayerSpec, PartSpec, StackSpec
from envharness.rigger.gates.problems import Gate, GatesCouldNotRun, Rejected
from envharness.rollouts.loop import play

Part = TypeVar("Part", bound=PartSpec)


class Bench:
    """It keeps the episodes that it plays.

    Args:
        spec: The stack.
        task: The task of every episode.
        given: How many of the innermost layers are the user's env, and not what is being judged.
        strict: Reject the stack at its first fault. A variant's bench is not strict.
    """

    def __init__(self, spec: StackSpec, task: str, *, given: int = 0, strict: bool = True) -> None:
        self.spec, self.task, self.given, self._strict = spec, task, given, strict
        self.episodes: list[Episode] = []
        self._variants: list[Bench] = []
        try:
            self.env = spec.build()
        except RulesError as error:
            raise Rejected(Gate.LOADS, str(error)) from None

    def play(self, make_agent: Callable[[Env], Agent], seed: int) -> Episode:
        try:
            episode = play(self.env, make_agent(self.env), self.task, seed)
        except VerdictChanged as error:
            raise Rejected(Gate.LOADS, str(error)) from None
        if (fault := episode.error) and self._strict:
            if fault.source == "setup":
                raise Rejected(Gate.SETUP, fault.message)
            if fault.source == "rules":
                raise Rejected(Gate.LOADS, f"{fault.message} {_context(episode)}")
            # Our probes make arguments up, which a user's tools need not expect.
            if fault.source != "agent" and RAISED_BY_A_TOOL not in fault.message:
                raise GatesCouldNotRun(fault)
        self.episodes.append(episode)
        return episode

    def replay(self, actions: Sequence[Action], seed: int) -> Episode:
        return self.play(lambda env: ReplayAgent(actions), seed)

    def aside(self, actions: Sequence[Action], seed: int) -> Episode:
        """A replay that is not kept, and whose faults reject nothing."""
        return play(self.env, ReplayAgent(actions), self.task, seed)

    def survive(self, actions: Sequence[Action]) -> None:
        """Only a fault of the Rules counts: what the env makes of these is its own affair."""
        episode = play(self.env, ReplayAgent(actions), self.task)
        if episode.error and episode.error.source == "rules" and episode.first:
            raise Rejected(
                Gate.LOADS,
                f"{episode.error.message} It happened on the action "
                f"{actions[len(episode.turns)].text!r}. Agents send incomplete actions too: pass "
                "them on, for the env to refuse.",
            )

    def repeat(self, episode: Episode) -> Episode:
        return self.replay([turn.action for turn in episode.turns], episode.seed or 0)

    def variant(self, spec: StackSpec) -> "Bench":
        self._variants.append(Bench(spec, self.task, strict=False))
        return self._variants[-1]

    def count(self) -> int:
        return len(self.episodes) + sum(variant.count() for variant in self._variants)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        for bench in (self, *self._variants):
            bench.env.close()


def _context(episode: Episode) -> str:
    if episode.first is None:
        return "It happened at the reset."
    earlier = ", ".join(repr(excerpt(turn.action.text, 60)) for turn in episode.turns[-3:])
    after = f", after {earlier}" if earlier else ""
    return f"It happened at step {len(episode.turns) + 1}{after}."


def without_steering(part: Part, given: int = 0) -> Part:
    """Without the layers that can rewrite actions or add text, but for the first `given`."""
    kept = part.layers[:given]
    for layer in part.layers[given:]:
        if linked := layer.settings.linked_part():
            kept.append(layer.with_settings(without_steering(linked)))
        elif not layer.settings.steers_play:
            kept.append(layer)
    return part.with_layers(kept)


def each_left_out(part: Part, given: int = 0) -> Iterator[tuple[str, LayerSpec, Part]]:
    """Each layer after the first `given`, at any depth: its number, itself, and the stack without.

    A layer that links to another part is never left out, but the layers of that part are.
    """
    for index in range(given, len(part.layers)):
        before, layer, after = part.layers[:index], part.layers[index], part.layers[index + 1 :]
        linked = layer.settings.linked_part()
        if linked is None:
            yield str(index + 1), layer, part.with_layers([*before, *after])
            continue
        for number, left_out, rest in each_left_out(linked):
            layers = [*before, layer.with_settings(rest), *after]
            yield f"{index + 1}.{number}", left_out, part.with_layers(layers)
