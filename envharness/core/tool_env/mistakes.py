"""Tells of two slips in a `ToolEnv` that would otherwise pass for the agent's failures."""

import contextlib
import inspect
import pickle
from collections.abc import Iterator

from envharness.core.progress import tell_once
from envharness.core.tool_env.state import names_in_tools

_EPISODES_WATCHED = 8


def check_decorators(cls: type, base: type) -> None:
    """For an env with no tools, which may be meant."""
    own = [name for name in vars(cls) if not name.startswith("_") and not hasattr(base, name)]
    if methods := [name for name in own if inspect.isfunction(vars(cls)[name])]:
        tell_once(f"{cls.__name__} has no tools. If {methods[0]} is one, mark it @envharness.tool.")


class Leftovers:
    """Notices an attribute that an episode changed, and that `start` then left as it was.

    It only warns, since that may be a cache or a log.
    """

    def __init__(self) -> None:
        self._episodes = 0
        self._at_last_start: dict[str, bytes] = {}

    @contextlib.contextmanager
    def watched(self, env: object) -> Iterator[None]:
        """Around `start`."""
        self._episodes += 1
        if self._episodes > _EPISODES_WATCHED:
            self._at_last_start = {}
            yield
            return
        before, objects = _contents(env), dict(vars(env))
        yield
        after = _contents(env)
        for name, content in before.items():
            is_kept = vars(env).get(name) is objects[name] and after.get(name) == content
            if is_kept and self._at_last_start.get(name, content) != content:
                tell_once(
                    f"{type(env).__name__}.start leaves `{name}` as the last episode changed it, "
                    "so episodes are not independent. Build it in start, and not in __init__."
                )
        self._at_last_start = after


def _contents(env: object) -> dict[str, bytes]:
    """Of the changeable objects that the tools work on."""
    cls: type = type(env)
    contents = {}
    for name in set(names_in_tools(cls)).intersection(vars(env)):
        if not isinstance(value := vars(env)[name], str | int | float | tuple | frozenset | None):
            with contextlib.suppress(Exception):
                contents[name] = pickle.dumps(value)
    return contents
