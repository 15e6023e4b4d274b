"""A player in a process of its own, which is replaced if it dies and dies with its parent."""

import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from envharness.agents.threads import DEFAULT_TIMEOUT, has_hung_agent
from envharness.core.errors import EnvHarnessError, InputError, describe
from envharness.core.processes import exit_at_once, kill_tree
from envharness.rollouts.accounts import Question, RemoteTab, Tab
from envharness.rollouts.jobs import Job, Played, Player

_HEARTBEAT_SECONDS = 1.0
_GRACE_SECONDS = 10.0


class _Finished(NamedTuple):
    """A worker's last word on its jobs. Before it come its questions about spending."""

    played: list[Played]
    error: EnvHarnessError | None
    has_hung_agent: bool = False
    """Only the worker's end stops that thread. The jobs after it have not been played."""


class WorkerProcess:
    def __init__(self) -> None:
        self._process: Any = None
        self._pipe: Any = None
        self._lifeline: Any = None
        """Nothing is sent on it. The worker exits when it closes, as it does if we are killed."""
        self._closed = False

    def play(self, jobs: Sequence[Job], tab: Tab) -> Iterator[Played]:
        """A job that kills the worker becomes an error episode, and a new worker plays the rest."""
        message = pickle.dumps((jobs, tab.has_limit))
        if self._process is None:
            self._start()
        try:
            self._pipe.send_bytes(message)
            while not isinstance(said := pickle.loads(self._pipe.recv_bytes()), _Finished):
                self._pipe.send_bytes(pickle.dumps(tab.answer(said)))
        except (EOFError, OSError):
            yield from self._after_death(jobs, tab, self._stop())
            return
        if said.has_hung_agent:
            self._stop(patience=0)
        yield from said.played
        if said.error:
            raise said.error
        if said.has_hung_agent and (rest := jobs[len(said.played) :]) and not self._closed:
            yield from self.play(rest, tab)

    def _after_death(self, jobs: Sequence[Job], tab: Tab, status: int | None) -> Iterator[Played]:
        """Results come back together, so only playing the jobs singly shows which is at fault."""
        for job in jobs:
            if self._closed:
                return
            if len(jobs) > 1:
                yield from self.play([job], tab)
            else:
                playing = f"as the agent {job.agent.value.name} played"
                yield job.failed("worker", f"The worker died (exit status {status}) {playing}.")

    def _start(self) -> None:
        from loky.backend import get_context

        # loky starts a new interpreter that, unlike multiprocessing's, does not run the user's
        # script again. Its pool is no help: one death there fails every job in flight, and a job
        # cannot ask the parent what it may spend.
        context = get_context("loky")
        self._pipe, far_end = context.Pipe()
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(far_end, lifeline))
        with _interrupts_held():
            self._process.start()
        far_end.close()
        lifeline.close()
        try:
            self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise EnvHarnessError(
                f"A worker could not start (exit status {self._stop()})."
            ) from None

    def _stop(self, patience: float = 5.0) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        self._pipe.close()
        process.join(patience)
        _kill(process)
        process.join()
        self._lifeline.close()
        status: int | None = process.exitcode
        return status

    def interrupt(self) -> None:
        """From another thread: abandon the episode that is being played."""
        self._closed = True
        if process := self._process:
            _kill(process)

    def close(self) -> None:
        self._stop()


def _kill(process: Any) -> None:
    """loky's processes have no `kill`, and an env may ignore the signal that `terminate` sends."""
    if process.is_alive():
        kill_tree(process.pid)


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker inherits this, so Ctrl-C cannot break into its imports."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_tracker

    # Starting either of these helper processes would release the signal.
    resource_tracker.ensure_running()
    loky_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Any, lifeline: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    multiprocessing.set_start_method(None, force=True)  # loky's is not for an env's own processes.
    watch = _Watch(lifeline)
    threading.Thread(target=watch.keep, daemon=True).start()
    with contextlib.closing(Player()) as player, contextlib.suppress(EOFError, OSError):
        pipe.send_bytes(b"ready")
        while True:
            pipe.send_bytes(pickle.dumps(_play_all(player, watch, pipe, pipe.recv_bytes())))


def _play_all(player: Player, watch: "_Watch", pipe: Any, message: bytes) -> _Finished:
    def ask(question: Question) -> Any:
        pipe.send_bytes(pickle.dumps(question))
        return pickle.loads(pipe.recv_bytes())

    played = []
    try:
        jobs, has_limit = pickle.loads(message)
        watch.allow(max(job.agent.value.timeout for job in jobs))
        for episode in player.play_all(jobs, RemoteTab(ask, has_limit)):
            played.append(episode)
            if has_hung_agent():
                player.close()
                return _Finished(played, None, has_hung_agent=True)
    except Exception as error:
        kind = InputError if isinstance(error, InputError) else EnvHarnessError
        return _Finished(played, kind(describe(error)))
    return _Finished(played, None)


class _Watch:
    """Ends the worker if its parent is gone, or if Python itself is stuck.

    Code in C, such as a regular expression, can keep every other thread from running, and with
    them the deadline. faulthandler's timer needs no Python.
    """

    def __init__(self, lifeline: Any) -> None:
        self._lifeline = lifeline
        self._seconds = DEFAULT_TIMEOUT
        self._nowhere = os.open(os.devnull, os.O_WRONLY)
        self._lock = threading.Lock()

    def allow(self, seconds: float | None = None) -> None:
        """Start the timer again."""
        with self._lock:
            self._seconds = seconds or self._seconds
            limit = self._seconds + _GRACE_SECONDS
            faulthandler.dump_traceback_later(limit, exit=True, file=self._nowhere)

    def keep(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while not self._lifeline.poll(_HEARTBEAT_SECONDS):
                self.allow()
        exit_at_once(1)
