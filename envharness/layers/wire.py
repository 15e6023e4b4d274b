"""What crosses between SandboxedRules and its worker.

A request is one line: `[number, method, *arguments]`, for a method of `guest.Session`, then a tab
and the env's state. The reply is `{"to": number, "result": ...}` or `{"to": number, "error": ...}`.
The state, and all of an observation but its text and data, are sent only when they change. A result
holds only the fields that the hooks changed.
"""

import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from envharness.core.errors import RulesError
from envharness.core.records import Action, Blocked, Observation, Step
from envharness.layers.edits import Fields, edited, edited_observation
from envharness.sandbox.channel import BadReply, check_plain, printable

_STEP_FIELDS = frozenset({"reward", "terminated", "truncated", "refused", "info"})


def encode(data: Any) -> bytes:
    """JSON, with no tab or newline in it."""
    try:
        return to_json(data, fallback=_as_plain)
    except ValueError:  # Lone surrogates, which only the slower encoder takes.
        return json.dumps(data, default=_as_plain, skipkeys=True).encode()


def _as_plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return vars(value)
    # Never `repr`, which could show hooks the inside of an object that an env left in its data.
    return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def read_result(reply: Fields, number: int) -> Any:
    if len(reply) != 2 or type(reply.get("to")) is not int or reply["to"] != number:
        raise BadReply("it answers no request")
    if type(error := reply.get("error")) is str:
        raise RulesError(printable(error))
    return reply.get("result")


def read_action(result: Any, proposed: Action) -> Action | Blocked:
    """Like the other readers, it raises `BadReply` or `ValidationError` for any bad result."""
    if result == {}:
        return proposed
    fields = _fields(result)
    if "reason" in fields:
        if fields.keys() != {"reason"}:
            raise BadReply("it is both an action and a block")
        return Blocked.model_validate(fields, strict=True)
    return Action.model_validate({**vars(proposed), **fields}, strict=True)


def read_observation(result: Any, original: Observation) -> Observation:
    return edited_observation(original, _fields(result))


def read_step(result: Any, original: Step) -> Step:
    if result == {}:
        return original
    if type(result) is not dict:
        raise BadReply("its result is not an object")
    observation = read_observation(result.pop("observation", {}), original.observation)
    edits = {"observation": observation}
    if result:
        if not _STEP_FIELDS.issuperset(_fields(result)):
            raise BadReply("it is not a step")
        checked = Step.model_validate(edits | result, strict=True)
        edits |= {name: getattr(checked, name) for name in result}
    return edited(original, edits)


def _fields(result: Any) -> Fields:
    if type(result) is not dict:
        raise BadReply("its result is not an object")
    check_plain(result)
    return result
