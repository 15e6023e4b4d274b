"""Runs a user's agent in a thread of its own, so that the episode can give up on it."""

import asyncio
import atexit
import contextlib
import contextvars
import ctypes
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from envharness.core.errors import EnvHarnessError
from envharness.core.processes import kill_tree
from envharness.core.progress import tell_once
from envharness.models.payer import NO_PAYER, paid_by

DEFAULT_TIMEOUT = 300.0
_SECONDS_BEFORE_A_NOTICE = 60.0
_SECONDS_TO_UNWIND = 1.0

_abandoned: list[threading.Thread] = []
_idle_loops: list[asyncio.AbstractEventLoop] = []
"""A client that a module keeps between episodes works only on the loop that first used it."""


class AgentHung(EnvHarnessError):
    source = "agent"


class Stop(BaseException):
    """Not an Exception, so that the agent's own handlers let it through."""


class Done(NamedTuple):
    """How a piece of work ended."""

    value: Any = None
    error: BaseException | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def has_hung_agent() -> bool:
    """Whether this process holds a thread that only the end of the process can stop."""
    return any(thread.is_alive() for thread in _abandoned)


class AgentThread:
    """It does one piece of work at a time, and puts a `Done` in `inbox` after each."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.is_busy = False
        self._work: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._loop: asyncio.AbstractEventLoop | None = None
        with paid_by(NO_PAYER):  # An agent reports its own usage, which must not count twice.
            context = contextvars.copy_context()
        self._thread = threading.Thread(
            target=context.run, args=(self._serve,), name=f"agent {name}", daemon=True
        )
        self._thread.start()

    def start(self, work: Callable[[], Any]) -> None:
        """What `work` returns is awaited, if it can be."""
        self.is_busy = True
        self._work.put(work)

    def call(self, work: Callable[[], Any]) -> Any:
        self.start(work)
        return self.next_message(self.timeout).result()

    def next_message(self, seconds: float) -> Any:
        """Raises `AgentHung` if none comes in time."""
        message = self._waited_for(min(seconds, _SECONDS_BEFORE_A_NOTICE))
        if message is None and seconds > _SECONDS_BEFORE_A_NOTICE:
            tell_once(f"Waiting for the agent {self.name}, which has up to {seconds:g} s to act.")
            message = self._waited_for(seconds - _SECONDS_BEFORE_A_NOTICE)
        if message is None:
            raise AgentHung(
                f"The agent {self.name} hung: it did nothing for {self.timeout:g} s. If it is only "
                "slow, raise --agent-timeout."
            )
        if message is KeyboardInterrupt:
            raise KeyboardInterrupt
        self.is_busy &= not isinstance(message, Done)
        return message

    def interrupt(self) -> None:
        """From any thread: whoever waits for a message gets a `KeyboardInterrupt` instead."""
        self.inbox.put(KeyboardInterrupt)

    def _waited_for(self, seconds: float) -> Any:
        try:
            return self.inbox.get(timeout=max(0, seconds))
        except queue.Empty:
            return None

    def close(self) -> None:
        """Work that is still going on is stopped, as far as that can be done to a thread."""
        self._work.put(None)
        if self.is_busy:
            self._stop_the_work()
        self._thread.join(_SECONDS_TO_UNWIND)
        if self._thread.is_alive():
            _abandoned.append(self._thread)

    def _stop_the_work(self) -> None:
        started = Path(f"/proc/self/task/{self._thread.native_id}/children")  # Only on Linux.
        children = []
        with contextlib.suppress(OSError):
            children = started.read_text().split()
        if (loop := self._loop) and loop.is_running():
            loop.call_soon_threadsafe(_cancel_tasks, loop)
            self._thread.join(_SECONDS_TO_UNWIND)
        if self._thread.is_alive():
            # It takes effect when the thread next runs Python code.
            target = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(Stop))
        for child in children:
            kill_tree(int(child))

    def _serve(self) -> None:
        with contextlib.suppress(Stop):
            while work := self._work.get():
                self.inbox.put(self._outcome_of(work))
            if self._loop:
                _put_away(self._loop)

    def _outcome_of(self, work: Callable[[], Any]) -> Done:
        try:
            value = work()
            if inspect.isawaitable(value) and not isinstance(value, str):
                self._loop = self._loop or _a_loop()
                value = self._loop.run_until_complete(_result_of(value))
        except asyncio.CancelledError:
            return Done(error=EnvHarnessError("Its own code cancelled it (CancelledError)."))
        except BaseException as error:
            return Done(error=error)
        return Done(value)


async def _result_of(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _a_loop() -> asyncio.AbstractEventLoop:
    try:
        loop = _idle_loops.pop()
    except IndexError:
        loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor())
    asyncio.set_event_loop(loop)
    return loop


def _cancel_tasks(loop: asyncio.AbstractEventLoop) -> set[asyncio.Task[Any]]:
    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.cancel()
    return tasks


def _put_away(loop: asyncio.AbstractEventLoop) -> None:
    """With none of the episode's tasks or threads left."""
    if tasks := _cancel_tasks(loop):
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
    # `shutdown_default_executor` would also keep the loop from ever having another.
    vars(loop)["_default_executor"].shutdown(cancel_futures=True)
    _idle_loops.append(loop)


@atexit.register
def _close_idle_loops() -> None:
    while _idle_loops:
        _idle_loops.pop().close()
