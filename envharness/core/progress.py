"""How long jobs report their progress."""

import functools
import logging
from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a stage's name, how much of it is done, and its total if that is known."""


def no_progress(stage: str, done: int, total: int | None) -> None:
    """Report nothing."""


@functools.cache
def tell_once(message: str) -> None:
    """A warning, on stderr unless the program has set logging up."""
    logging.getLogger("envharness").warning(message)
