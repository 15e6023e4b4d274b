"""Replays a log under Rules that use chance, with other luck for them and the same for the env."""

from envharness.core.env import Env, Layer
from envharness.core.records import Observation
from envharness.core.seeds import derive_seed
from envharness.layers.spec import LayerSpec
from envharness.rigger.mirror.logs import Log
from envharness.rigger.mirror.replaying import Replayer


def uses_chance(layer: LayerSpec) -> bool:
    return bool(layer.rules and ".rng" in (layer.rules.source or ""))


class _OwnSeed(Layer):
    seed = 0

    def reset(self, task: str | None = None, seed: int = 0) -> Observation:
        return super().reset(task, self.seed)


class LuckyReplayer(Replayer):
    def __init__(self, env: Env, layer: LayerSpec) -> None:
        self._below, self.luck = _OwnSeed(env), 0
        super().__init__(layer.wrap(self._below))

    def reset(self, log: Log, task: str | None, seed: int) -> Observation:
        self._below.seed = seed
        return super().reset(log, task, derive_seed("luck", log.episode.id, self.luck))
