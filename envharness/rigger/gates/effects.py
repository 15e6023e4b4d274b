"""Two gates that replay episodes: the stack must repeat itself, and each layer must matter."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from envharness.agents.baselines import ScriptedAgent
from envharness.core.env import Env, base_envs
from envharness.core.errors import EnvHarnessError
from envharness.core.protocols import HasScriptedAgent, Inspectable
from envharness.core.records import Action, Ending, Episode, Observation
from envharness.layers.spec import LayerSpec
from envharness.rigger.gates.bench import Bench, each_left_out
from envharness.rigger.gates.probes import VerbRandomAgent
from envharness.rigger.gates.witness import PersistentSolver
from envharness.rollouts.compare import Difference, first_difference

_EPISODES_REPEATED = 4
_EXTRA_WALKS = 24
_INSPECTIONS = 3
"""Of each part, since Rules may block some."""


def nondeterminism(bench: Bench) -> Iterator[str]:
    """Repeats on the same stack find leftover state; those on a new one, everything else."""
    finished = [episode for episode in bench.episodes if not episode.error]
    most_changed = sorted(finished, key=lambda e: -len({t.action.text for t in e.turns}))
    winning = [episode for episode in finished if episode.score and episode.score.success]
    chosen = [*winning[:1], *most_changed[: _EPISODES_REPEATED - 2], *finished[:1]]
    if any(isinstance(part, Inspectable) for part in base_envs(bench.env)):
        # Played here, so that it is known to repeat before `idle_layers` compares it.
        chosen.append(bench.play(_Inspector, 0))
    new_then_used = itertools.cycle((bench.variant(bench.spec), bench))
    for episode, other in zip(chosen, new_then_used, strict=False):
        if difference := _difference(episode, other.repeat(episode)):
            yield (
                f"The same seed and actions gave two episodes: {difference}. Draw only from "
                "self.rng, not from the clock or the system's randomness. A Layer of your own "
                "seeds its generator, and sets all that an episode changes, in reset()."
            )
            return


def idle_layers(bench: Bench, known: Sequence[Sequence[Action]]) -> Iterator[str]:
    more = _more_episodes(bench, known)
    for number, layer, spec in each_left_out(bench.spec, bench.given):
        without = bench.variant(spec)
        episodes = itertools.chain(bench.episodes[::-1], more)
        if not any(_has_effect(layer, episode, without.repeat(episode)) for episode in episodes):
            yield (
                f"Layer {number}, {layer}, had no effect in {len(bench.episodes)} episodes: each "
                f"played the same without it. {layer.settings.advice_if_idle}"
            )


def _has_effect(layer: LayerSpec, with_it: Episode, without_it: Episode) -> bool:
    if layer.settings.always_changes_opening:
        with_it, without_it = _without_opening_text(with_it), _without_opening_text(without_it)
    return _difference(with_it, without_it) is not None


def _difference(played: Episode, repeated: Episode) -> Difference | None:
    """Where an agent gave up or a call raised, a replay runs out of actions. That is the same."""
    if (
        played.error
        and played.error.source in ("agent", "env")
        and repeated.ending is Ending.AGENT_STOPPED
    ):
        gave_up = {"error": played.error, "ending": played.ending, "score": None}
        repeated = repeated.model_copy(update=gave_up)
    return first_difference(played, repeated)


def _more_episodes(bench: Bench, known: Sequence[Sequence[Action]]) -> Iterator[Episode]:
    """Played only for a layer that has shown no effect yet, as one for a rare mistake may not."""
    for actions in known:
        yield bench.replay(actions, 0)
    base = bench.env.unwrapped
    if all(isinstance(part, HasScriptedAgent) for part in base_envs(bench.env)):
        for flaw in ["", *getattr(base, "flaws", ())]:
            yield bench.play(partial(ScriptedAgent, seed=0, flaws={flaw: 0.7}), 0)
    for seed in range(_EXTRA_WALKS):
        yield bench.play(partial(_walker, seed), seed)


class _Inspector:
    """Inspects each part that allows it as it begins. The solver takes it from one to the next."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._solver = PersistentSolver(env, seed=0, patience=env.max_steps, ways_round={})
        parts = [part for part in base_envs(env) if isinstance(part, Inspectable)]
        self._left = [part for part in parts for _ in range(_INSPECTIONS)]

    def act(self, observation: Observation) -> Action | str:
        if not self._left:
            raise EnvHarnessError("Every part has been inspected.")
        for index, part in enumerate(self._left):
            if part is self._env.unwrapped:
                del self._left[: index + 1]
                return part.inspection()
        return self._solver.act(observation)


def _walker(seed: int, env: Env) -> VerbRandomAgent:
    return VerbRandomAgent(seed=100 + seed)


def _without_opening_text(episode: Episode) -> Episode:
    first = episode.first or Observation(text="")
    return episode.model_copy(update={"first": first.model_copy(update={"text": ""})})
