"""What we know of two families of Gymnasium envs: the tabular ones, and MiniGrid."""

import copy
from collections.abc import Hashable, Iterator
from typing import Any, Protocol

_HEADINGS = ("east", "south", "west", "north")


class Family(Protocol):
    """How to search one family's states. It never changes the env that it is given."""

    is_exhaustive: bool
    """Whether a search that finds no win proves that there is none."""

    def key(self, env: Any, depth: int) -> Hashable:
        """Equal for two states with the same future."""

    def branches(self, env: Any) -> Iterator[tuple[int, Any]]:
        """Each action worth trying, with a copy of the env to try it on."""


class Tabular:
    """FrozenLake, Taxi and their like. Copies share the real env's luck, so a plan replays."""

    def __init__(self, env: Any) -> None:
        moves = (outcomes for by_action in env.P.values() for outcomes in by_action.values())
        self._has_chance = any(len(outcomes) > 1 for outcomes in moves)
        self.is_exhaustive = not getattr(env, "fickle_passenger", False)

    def key(self, env: Any, depth: int) -> Hashable:
        return int(env.s), depth if self._has_chance else 0  # Each step draws one number.

    def branches(self, env: Any) -> Iterator[tuple[int, Any]]:
        for action in env.P[env.s]:
            twin = copy.copy(env)
            twin.render_mode = None
            if self._has_chance:
                twin._np_random = copy.deepcopy(env.np_random)
            yield action, twin


class MiniGrid:
    is_exhaustive = False  # A subclass may keep state of its own.

    def key(self, env: Any, depth: int) -> Hashable:
        things = tuple(
            (place, thing.encode())
            for place, thing in enumerate(env.grid.grid)
            if thing and thing.type != "wall"
        )
        held = env.carrying and env.carrying.encode()
        return tuple(map(int, env.agent_pos)), env.agent_dir, held, things

    def branches(self, env: Any) -> Iterator[tuple[int, Any]]:
        front, act = env.grid.get(*env.front_pos), env.actions
        for action in (act.forward, act.left, act.right, act.done):
            yield int(action), copy.copy(env)
        if front is not None and front.type != "wall":
            changing = [act.toggle, act.pickup]
        else:
            changing = [act.drop] if front is None and env.carrying else []
        for action in changing:
            twin = copy.copy(env)
            twin.grid = copy.copy(env.grid)
            twin.grid.grid = list(env.grid.grid)
            if front is not None and front.type == "door":
                twin.grid.set(*env.front_pos, door := copy.copy(front))
                vars(twin).update({k: door for k, value in vars(env).items() if value is front})
            yield int(action), twin


def is_minigrid(env: Any) -> bool:
    return any(cls.__name__ == "MiniGridEnv" for cls in type(env).__mro__)


def family_of(env: Any) -> Family | None:
    """For an unwrapped env. Moving obstacles and BabyAI's missions hold state beyond the grid."""
    if is_minigrid(env):
        return None if hasattr(env, "obstacles") or hasattr(env, "instrs") else MiniGrid()
    return (
        Tabular(env)
        if type(env).__module__.startswith("gymnasium.envs.toy_text") and hasattr(env, "P")
        else None
    )


def minigrid_text(seen: dict[str, Any]) -> str:
    """The agent's own partial view, in words. It stands at the middle of the image's last row."""
    from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT, STATE_TO_IDX

    image, door_states = (
        seen["image"].tolist(),
        {index: name for name, index in STATE_TO_IDX.items()},
    )
    middle, last = len(image) // 2, len(image[0]) - 1

    def name(x: int, y: int) -> str:
        kind, colour, state = image[x][y]
        thing = str(IDX_TO_OBJECT[kind])
        if thing in ("unseen", "empty"):
            return ""
        if thing in ("wall", "lava", "goal"):
            return thing
        return (
            f"{door_states[state] + ' ' if thing == 'door' else ''}{IDX_TO_COLOR[colour]} {thing}"
        )

    def place(x: int, y: int) -> str:
        ways = ((last - y, "ahead"), (middle - x, "left"), (x - middle, "right"))
        return ", ".join(f"{distance} {way}" for distance, way in ways if distance > 0)

    heading, held = _HEADINGS[int(seen["direction"])], name(middle, last) or "nothing"
    lines = [f"You face {heading} and carry: {held}."]
    for ray in (
        [(middle, y) for y in reversed(range(last))],
        [(x, last) for x in reversed(range(middle))],
        [(x, last) for x in range(middle + 1, len(image))],
    ):
        lines += [f"wall: {place(*cell)}" for cell in ray if name(*cell) == "wall"][:1]
    cells = ((x, y) for y in range(last, -1, -1) for x in range(len(image)))
    lines += [
        f"{name(*cell)}: {place(*cell)}"
        for cell in cells
        if cell != (middle, last) and name(*cell) not in ("", "wall")
    ]
    return "\n".join(lines)
