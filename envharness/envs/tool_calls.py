"""What envs that are played through tools share: declaring a tool, and checking a call of one."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from envharness.core.errors import ToolError
from envharness.core.records import Action, Tool

_JSON_TYPES: dict[str, type] = {"string": str, "integer": int, "array": list, "object": dict}
_LARGEST_INTEGER = 2**63 - 1
_decode = json.JSONDecoder().raw_decode


def tool(
    name: str, description: str, optional: Collection[str] = (), **properties: dict[str, Any]
) -> Tool:
    required = [key for key in properties if key not in optional]
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(name=name, description=description, parameters=schema)


def checked_arguments(action: Action, tools: Sequence[Tool]) -> dict[str, Any]:
    """The arguments of a well-formed call of one of `tools`. A null one is left out."""
    schemas = {known.name: known.parameters for known in tools}
    is_prose = not action.args and action.text.strip().removesuffix("()") != action.name
    if action.name not in schemas or is_prose:
        raise ToolError(f"that is not a call of a tool. The tools are: {', '.join(schemas)}.")
    schema = schemas[action.name]
    args = {key: value for key, value in action.args.items() if value is not None}
    if not set(schema["required"]) <= args.keys() <= schema["properties"].keys():
        raise ToolError(
            f"{action.name} takes: {', '.join(schema['properties']) or 'no arguments'}."
        )
    for key, value in args.items():
        expected = schema["properties"][key]
        if not _fits(value, expected):
            wanted = " or ".join(expected.get("enum", [])) or f"of type {expected['type']}"
            items = f" of {expected['items']['type']}s" if "items" in expected else ""
            raise ToolError(f"{key} must be {wanted}{items}.")
    return args


def _fits(value: Any, schema: dict[str, Any]) -> bool:
    if type(value) is not _JSON_TYPES[schema["type"]]:
        return False
    if isinstance(value, list):
        return all(_fits(item, schema["items"]) for item in value)
    return isinstance(value, dict) or (is_storable(value) and value in schema.get("enum", [value]))


def is_storable(value: Any) -> bool:
    """Text that can be written as UTF-8, or an integer that SQLite can hold."""
    if isinstance(value, str):
        return value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value)
    return type(value) is int and abs(value) <= _LARGEST_INTEGER


def result_in(text: str, key: str) -> dict[str, Any] | None:
    """The JSON result that starts with `key`, whatever a layer has put around it."""
    start = text.rfind(f'{{"{key}":')
    try:
        return _decode(text, start)[0] if start >= 0 else None
    except (ValueError, RecursionError):
        return None


def items_in(result: dict[str, Any] | None, key: str, kind: type) -> list[Any]:
    """The items of one type in a result's list. A layer may have left anything there."""
    items = (result or {}).get(key)
    return [item for item in items if type(item) is kind] if isinstance(items, list) else []
