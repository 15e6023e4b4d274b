"""A `ToolEnv`'s attributes as JSON data, and which of them Rules may see."""

import contextlib
import dataclasses
import functools
import inspect
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from envharness.core.tool_env.tools import tools_of

MAX_ATTRIBUTE_BYTES = 100_000
"""The state is copied for each hook, so a whole database would slow every step."""
_TELLS_THE_ANSWER = re.compile(r"answer|correct|expect|gold|secret|solution|target|truth", re.I)


def as_json_data(value: Any) -> Any:
    """A copy. Raises `ValueError` for what JSON cannot hold."""
    if isinstance(value, Iterator):  # Such as a file, which reading would use up.
        raise ValueError(f"JSON cannot hold a {type(value).__name__}. Use a list")
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        return dict(zip(keys, map(as_json_data, value.values()), strict=True))
    if isinstance(value, set | frozenset):  # Its own order differs from one process to the next.
        return sorted(map(as_json_data, value), key=json.dumps)
    if isinstance(value, list | tuple | deque):
        return [as_json_data(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        value = value.tolist()
    return to_jsonable_python(value, inf_nan_mode="null")


def small_attributes(env: object) -> list[str]:
    """What the tools work on, as against what only the score reads, which may be the answer."""
    cls: type = type(env)
    names = names_in_tools(cls)
    shown = [n for n in names if not n.startswith("_") and not _TELLS_THE_ANSWER.search(n)]
    sizes = {name: len(json.dumps(data)) for name, data in attributes(env, shown).items()}
    return [name for name in shown if sizes.get(name, 0) <= MAX_ATTRIBUTE_BYTES]


def attributes(env: object, names: Iterable[str]) -> dict[str, Any]:
    """Those that are set, and that JSON can hold."""
    found = {}
    for name in names:
        with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
            found[name] = as_json_data(vars(env)[name])
    return found


@functools.lru_cache(maxsize=256)
def names_in_tools(cls: type) -> list[str]:
    """And in the class's own methods that they call, apart from its verifier."""
    names: set[str] = set()
    pending = [inspect.unwrap(tool.function).__code__ for tool in tools_of(cls).values()]
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for name in set(code.co_names) - names:
            names.add(name)
            member = inspect.getattr_static(cls, name, None)
            member = member.fget if isinstance(member, property) else member
            if inspect.isfunction(member) and name not in ("score", "expected_calls"):
                pending.append(inspect.unwrap(member).__code__)
    return sorted(names)
