"""Runs a user's coroutine from code that is not async."""

import contextvars
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def is_loop_running() -> bool:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def awaited(coroutine: Coroutine[Any, Any, T]) -> T:
    """It gets an event loop of its own."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    if not is_loop_running():
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as thread:  # A notebook's loop is already running in this one.
        return thread.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
