"""Copying and comparing records on every step, where pydantic's general ways cost too much."""

from typing import Any, TypeVar

from pydantic import BaseModel

from envharness.core.records import Observation, Record

Fields = dict[str, Any]
R = TypeVar("R", bound=Record)

_new = object.__new__
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


def assembled(kind: type[R], fields: Fields, given: set[str] | None = None) -> R:
    """A record that owns `fields`, which must be complete and valid."""
    record = _new(kind)
    _set_fields(record, fields)
    _set_given(record, set(fields) if given is None else given)
    _set_extra(record, None)
    _set_private(record, None)
    return record


def edited(original: R, edits: Fields) -> R:
    """`original` itself, if there are no edits. They must be valid."""
    if not edits:
        return original
    given = original.__pydantic_fields_set__.union(edits)
    return assembled(type(original), original.__dict__ | edits, given)


def edited_observation(original: Observation, edits: Fields) -> Observation:
    """Raises `ValidationError` for edits that are not valid."""
    if not edits or (len(edits) == 1 and type(edits.get("text")) is str):
        return edited(original, edits)
    checked = Observation.model_validate({"text": "", **edits})
    # Only a Workspace says which steps are its own, since diagnosis passes over those.
    return edited(original, {name: getattr(checked, name) for name in edits if name != "workspace"})


def differences(record: R, original: R, ignored: str = "") -> Fields:
    """The fields that `record` was given, and in which it is not like `original`."""
    found: Fields = {}
    given, before = record.__pydantic_fields_set__, original.__dict__
    for name, value in record.__dict__.items():
        if value is not before.get(name, ...) and name in given and name != ignored:
            try:
                old = before[name]
                if same_records(value, old) if name == "tools" and old else value == old:
                    continue
            except Exception:  # A field that does not exist, or a value that cannot be compared.
                pass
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
