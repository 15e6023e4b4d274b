"""How long jobs report their progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a stage's name, how much of it is done, and its total if that is known."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """Report nothing."""
