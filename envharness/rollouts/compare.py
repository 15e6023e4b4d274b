"""Where two episodes that should be the same first differ."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from envharness.core.codec import jsonable
from envharness.core.masking.mask import masked
from envharness.core.records import Ending, Episode, Observation


class Difference(NamedTuple):
    step: int
    field: str
    recorded: str
    replayed: str

    def __str__(self) -> str:
        where = f"step {self.step}" if self.step else "the reset"
        return f"at {where}, {self.field} was {self.recorded}, then {self.replayed}"


def first_difference(recorded: Episode, replayed: Episode) -> Difference | None:
    for (step, field, old), (_, other, new) in zip(
        _facts(recorded), _facts(replayed), strict=False
    ):
        if other != field:
            return Difference(step, "what came next", _shown({field: old}), _shown({other: new}))
        if old != new and _as_json(old) != _as_json(new):
            return Difference(
                step, field, *_around_difference(*masked([_as_json(old), _as_json(new)]))
            )
    return None


def _facts(episode: Episode) -> Iterator[tuple[int, str, Any]]:
    yield from _seen(0, "", episode.first)
    for step, turn in enumerate(episode.turns, 1):
        yield step, "the executed action", turn.executed and turn.executed.text
        yield from _seen(step, "the env's ", turn.env_observation)
        if turn.intervention:
            yield from _seen(step, "the shown ", turn.observation)
        yield step, "the reward", turn.reward
        yield step, "refused", turn.refused
    yield len(episode.turns), "the error", episode.error and episode.error.message
    # A replay has no context to fill. It just stops at the same step.
    is_full = episode.ending is Ending.CONTEXT_FULL
    yield len(episode.turns), "the ending", Ending.AGENT_STOPPED if is_full else episode.ending
    yield len(episode.turns), "the score", episode.score and episode.score.model_dump()


def _seen(step: int, whose: str, seen: Observation | None) -> Iterator[tuple[int, str, Any]]:
    for field, value in seen or ():
        yield step, whose + field, value


def _as_json(value: Any) -> str:
    """As it is stored, so that a tuple equals the list that it was read back as."""
    return json.dumps(value, default=jsonable, ensure_ascii=False)


def _shown(value: Any) -> str:
    return masked(_as_json(value))[:200]


def _around_difference(old: str, new: str) -> tuple[str, str]:
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max(0, (min(len(old), len(new)) if same is None else same) - 80)
    lead = "..." if start else ""
    return lead + old[start : start + 200], lead + new[start : start + 200]
