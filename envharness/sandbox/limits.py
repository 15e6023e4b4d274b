"""Checks the limits that a caller asks for."""

from envharness.core.errors import InputError

MAX_SECONDS = 86_400
MAX_MEMORY_MB = 1 << 20


def check_timeout(timeout: float) -> None:
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if not is_number or not 0 < timeout <= MAX_SECONDS:
        raise InputError(
            f"timeout is in seconds, above 0 and up to {MAX_SECONDS}, not {timeout!r}."
        )


def check_count(name: str, value: int, most: int) -> None:
    if type(value) is not int or not 0 < value <= most:
        raise InputError(f"{name} is a whole number from 1 to {most}, not {value!r}.")
