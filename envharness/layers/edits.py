"""Copying and comparing records on every step, where pydantic's general ways cost too much."""

from typing import Any, TypeVar

from pydantic import ValidationError

from envharness.core.records import Observation, Record, constructor_of

Fields = dict[str, Any]
R = TypeVar("R", bound=Record)

_NOT_FOR_HOOKS = {"workspace", "on_message", "history"}
"""Diagnosis passes over a Workspace's steps, only the env knows what a message will do, and only a
Setup knows what it has done."""


def assembled(kind: type[R], fields: Fields) -> R:
    """A record of `fields`, with lists and dicts of its own at the top level."""
    try:
        return constructor_of(kind)(fields)
    except ValidationError:  # `model_copy` checks nothing, so an env's record may not be valid.
        return kind.model_construct(**plain_copy(fields))


def edited(original: R, edits: Fields) -> R:
    """`original` itself, if there are no edits. They must be valid."""
    return assembled(type(original), vars(original) | edits) if edits else original


def edited_observation(original: Observation, edits: Fields) -> Observation:
    """Raises `ValidationError` for edits that are not valid."""
    if not edits or (len(edits) == 1 and type(edits.get("text")) is str):
        return edited(original, edits)
    checked = Observation.model_validate({"text": "", **edits})
    allowed = edits.keys() - _NOT_FOR_HOOKS
    return edited(original, {name: getattr(checked, name) for name in allowed})


def differences(record: R, original: R, ignored: str = "") -> Fields:
    """The fields that `record` was given, and in which it is not like `original`."""
    found: Fields = {}
    before = vars(original)
    for name, value in vars(record).items():
        if value is before.get(name, ...) or name == ignored:
            continue
        try:
            old = before[name]
            if same_records(value, old) if name == "tools" and old else value == old:
                continue
        except Exception:  # A field that does not exist, or a value that cannot be compared.
            pass
        if name in record.model_fields_set:
            found[name] = value
    return found


def same_records(records: list[R], others: list[R]) -> bool:
    try:
        return list(map(vars, records)) == list(map(vars, others))
    except TypeError:
        return False


def plain_copy(data: Any) -> Any:
    if isinstance(data, dict):
        return {k: v if type(v) is str else plain_copy(v) for k, v in data.items()} if data else {}
    if isinstance(data, list):
        return [item if type(item) is str else plain_copy(item) for item in data]
    return data
