"""An episode as one line of JSON.

An observation's fields, but for its text and data, are written only where they differ from the last
observation's, since they are most of its bytes.
"""

import json
from typing import Any

from envharness.core.errors import InputError
from envharness.core.records import Action, Episode, Observation, Turn

FORMAT_KEY = "envharness"
FORMAT_VERSION = 3
"""Each version only adds: 2 an observation's `workspace`, and 3 a reply's `finish_reason`, the
endings `context_full` and `agent_stopped`, an episode's `policy`, `expected` and `grading`, and an
observation's `system_prompt`, `speaker`, `on_message` and `history`."""

_NOTHING_YET: dict[str, Any] = {
    "goal": "",
    "commands": None,
    "tools": [],
    "system_prompt": "",
    "speaker": "env",
    "on_message": None,
}
_WRITTEN_APART = {"first", "env_first", "turns"}
_SELDOM_THERE = {"policy", "expected", "grading"}


def jsonable(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_defaults=True)
    return value.tolist() if hasattr(value, "tolist") else str(value)


_to_json = json.JSONEncoder(separators=(",", ":"), default=jsonable, skipkeys=True).encode


def encode_episode(episode: Episode) -> bytes:
    """One line, with its line end."""
    carried: dict[str, Any] = dict(_NOTHING_YET)

    def observation(seen: Observation) -> dict[str, Any]:
        written: dict[str, Any] = {"text": seen.text}
        for name in _NOTHING_YET:
            if (value := getattr(seen, name)) != carried[name]:
                written[name] = carried[name] = value
        if seen.data:
            written["data"] = seen.data
        if seen.workspace:
            written["workspace"] = seen.workspace
        if seen.history:
            written["history"] = [step.model_dump() for step in seen.history]
        return written

    def turn(played: Turn) -> dict[str, Any]:
        written = {"action": _action(played.action), "observation": observation(played.observation)}
        if change := played.intervention:
            written["intervention"] = {
                "executed": change.executed and _action(change.executed),
                "observation": change.observation and observation(change.observation),
            }
        for name in ("reward", "refused", "reply", "thought"):
            if value := getattr(played, name):
                written[name] = value
        return written

    record = {FORMAT_KEY: FORMAT_VERSION, "id": episode.id, "outcome": episode.outcome}
    record |= episode.model_dump(exclude=_WRITTEN_APART | _SELDOM_THERE)
    for name in sorted(_SELDOM_THERE):
        if value := getattr(episode, name):
            record[name] = value
    for name in ("first", "env_first"):
        if seen := getattr(episode, name):
            record[name] = observation(seen)
    record["turns"] = [turn(played) for played in episode.turns]
    return _to_json(record).encode() + b"\n"


def _action(action: Action) -> Any:
    is_command = not action.args and "(" not in action.text
    if is_command and action.text.split(None, 1)[:1] == [action.name]:
        return action.text
    return vars(action)


def decode_episode(record: dict[str, Any]) -> Episode:
    """The episode of a parsed line, which it consumes. Raises ValueError if it is damaged."""
    if (version := record.pop(FORMAT_KEY, None)) not in (1, 2, FORMAT_VERSION):
        raise InputError(
            f"This episode has format version {version!r}, and this envharness reads version "
            f"{FORMAT_VERSION}. Upgrade envharness."
        )
    record.pop("outcome", None)
    carried: dict[str, Any] = dict(_NOTHING_YET)

    def restore(holder: dict[str, Any], key: str) -> None:
        if (written := holder.get(key)) is not None:
            holder[key] = seen = Observation.model_validate({**carried, **written})
            carried.update({name: getattr(seen, name) for name in _NOTHING_YET})

    try:
        restore(record, "first")
        restore(record, "env_first")
        for turn in record["turns"]:
            restore(turn, "observation")
            restore(turn.get("intervention") or {}, "observation")
            if (reply := turn.get("reply")) and reply["action"] == {}:
                reply["action"] = ""  # An empty action has only defaults, and none was written.
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not an episode record ({type(error).__name__}: {error})") from None
    return Episode.model_validate(record)
