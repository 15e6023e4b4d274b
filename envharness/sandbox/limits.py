"""Checks the limits that a caller asks for."""

from envharness.core.errors import InputError

MAX_SECONDS = 86_400
MAX_MEMORY_MB = 1 << 20


def check_limits(timeout: float, memory_mb: int) -> None:
    if type(timeout) is bool or not (
        isinstance(timeout, int | float) and 0 < timeout <= MAX_SECONDS
    ):
        raise InputError(
            f"timeout is in seconds, above 0 and up to {MAX_SECONDS}, not {timeout!r}."
        )
    if type(memory_mb) is not int or not 0 < memory_mb <= MAX_MEMORY_MB:
        raise InputError(
            f"memory_mb is a whole number from 1 to {MAX_MEMORY_MB}, not {memory_mb!r}."
        )
