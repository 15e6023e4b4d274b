"""Which env an episode was played in, and so which detectors apply to it."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from envharness.core.errors import InputError
from envharness.core.protocols import Detector, HasDetectors, Sighting
from envharness.core.records import Episode
from envharness.core.registry import env_factory, env_names, is_known
from envharness.diagnosis.detectors import GENERAL_DETECTORS
from envharness.diagnosis.patterns import shows_pattern


@functools.cache
def _expert(name: str) -> Any:
    """The env's class if it has detectors. A name in a dump never makes us import a module."""
    with contextlib.suppress(InputError):
        if is_known(name) and isinstance(factory := env_factory(name), HasDetectors):
            return factory
    return None


class Expertise:
    def __init__(self, env: str | None = None) -> None:
        self._named = env
        self._names = env_names()
        self._detectors: dict[str, Sequence[Detector]] = {}

    def env_of(self, episode: Episode) -> str:
        """The env's name, or "" if no env recognises the episode."""
        if name := episode.env or self._named:
            return name
        return next((n for n in self._names if _expert(n) and _expert(n).recognises(episode)), "")

    def detectors(self, env: str) -> Sequence[Detector]:
        if env not in self._detectors:
            own = _expert(env).detectors() if env and _expert(env) else ()
            by_mode = {detector.mode: detector for detector in (*GENERAL_DETECTORS, *own)}
            self._detectors[env] = list(by_mode.values())
        return self._detectors[env]

    def sightings(self, episode: Episode, env: str) -> list[tuple[Detector, Sequence[Sighting]]]:
        found = ((detector, detector.find(episode)) for detector in self.detectors(env))
        return [(detector, sightings) for detector, sightings in found if sightings]

    def shows(self, episode: Episode, mode: str) -> bool:
        if mode.startswith("pattern:"):
            return shows_pattern(episode, mode)
        detectors = self.detectors(self.env_of(episode))
        return any(detector.find(episode) for detector in detectors if detector.mode == mode)
