"""Asks an env's solver for a plan, and gives up on one that never answers."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from envharness.core.env import Env
from envharness.core.errors import EnvHarnessError
from envharness.core.protocols import Solvable
from envharness.core.records import Action

SOLVER_SECONDS = 30.0


class SolverTimeout(EnvHarnessError):
    """It is not known whether the task can be solved."""


class _TimeIsUp(BaseException):
    """Not an Exception, so that a solver's own handlers let it through."""


def plan_for(env: Env) -> list[Action] | None:
    """The base env's plan. None if it has no solver, or if its solver finds that there is none."""
    base = env.unwrapped
    if not isinstance(base, Solvable):
        return None
    # Asking again would cost the whole limit each time.
    if not vars(base).get("_solver_hung"):
        with contextlib.suppress(_TimeIsUp), _time_limit(SOLVER_SECONDS):
            plan = base.solve()
            return None if plan is None else [Action.of(action) for action in plan]
        vars(base)["_solver_hung"] = True
    raise SolverTimeout(f"the solver of {base!r} gave no answer in {SOLVER_SECONDS:g} s")


def _time_limit(seconds: float) -> contextlib.AbstractContextManager[None]:
    """The solver stays in this thread, since an env may hold things that only that can use."""
    is_main = threading.current_thread() is threading.main_thread()
    alarm_is_free = hasattr(signal, "setitimer") and not signal.getitimer(signal.ITIMER_REAL)[0]
    return _alarm(seconds) if is_main and alarm_is_free else _watchdog(seconds)


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise _TimeIsUp

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


@contextlib.contextmanager
def _watchdog(seconds: float) -> Iterator[None]:
    """Stops Python code. Unlike the alarm, it has to wait for a blocking call to return."""
    import ctypes

    target = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_TimeIsUp)
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, target)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
