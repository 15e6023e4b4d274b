"""What a file's container yields, before anything knows which tool wrote it."""

from typing import Any, NamedTuple

from envharness.dumps.values import Json

COLLECTIONS = (
    "simulations",
    "samples",
    "episodes",
    "trajectories",
    "rollouts",
    "results",
    "records",
    "runs",
    "traces",
    "items",
    "rows",
    "data",
)
"""Keys under which one document holds many episodes."""


class Raw(NamedTuple):
    value: Any
    place: str
    """Such as `line 3`."""
    header: Json | None = None
    """The other fields of the document that held it."""
    array: int = 0
    """Tells apart the top-level arrays of one file."""


class Damage(NamedTuple):
    reason: str
    place: str
