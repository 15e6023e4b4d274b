"""The template: a warm process that never runs untrusted code, and forks a worker on request.

A request is a socket, passed over the control socket. The template keeps a copy of it, to kill
the worker when the host hangs up, and to tell the host how a worker died.
"""

import contextlib
import gc
import importlib
import os
import resource
import select
import signal
import socket
from typing import NoReturn, Protocol, cast

from envharness.sandbox.levels import Level

CHANNEL = 3
"""A worker's only open file, apart from standard streams that lead nowhere."""
_PARENT_CHECK_MS = 1000


class Guest(Protocol):
    """A module that workers run."""

    STOP_SIGNAL: signal.Signals

    def prepare(self, level: Level) -> None:
        """Runs once, in the template."""

    def serve(self) -> None:
        """Runs in each worker: confines it, then answers requests on `CHANNEL`."""


def main(guest_name: str, level: str, parent: int) -> NoReturn:
    """Starts with the control socket as standard input and standard error."""
    control = socket.socket(fileno=os.dup(0))
    nowhere = os.open(os.devnull, os.O_RDWR)
    guest = cast(Guest, importlib.import_module(guest_name))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # macOS reports a limit that it then refuses.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    guest.prepare(Level(level))
    os.environ.clear()
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    gc.collect()
    gc.freeze()  # Or a worker's first collection would copy every page.
    template = _Template(guest, control)
    try:
        control.sendall(b"\nready\n")
        template.run(parent)
    finally:
        template.stop_all()
        os._exit(0)


class _Template:
    def __init__(self, guest: Guest, control: socket.socket) -> None:
        self._guest, self._control = guest, control
        self._channels: dict[int, int] = {}
        """By worker's pid."""
        self._watched: dict[int, int] = {}
        """The pid behind each channel that the host has not hung up."""
        self._child_died, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        self._poll.register(self._child_died, select.POLLIN)

    def run(self, parent: int) -> None:
        # The control socket outlives the host if a fork made outside Python holds a copy.
        while os.getppid() == parent:
            ready = {fd for fd, _ in self._poll.poll(_PARENT_CHECK_MS)}
            for channel in ready & self._watched.keys():
                self._poll.unregister(channel)
                os.kill(self._watched.pop(channel), self._guest.STOP_SIGNAL)
            if self._child_died in ready:
                os.read(self._child_died, 4096)
                self._reap()
            if self._control.fileno() in ready:
                request, channels, _, _ = socket.recv_fds(self._control, 1, 1)
                if not request:
                    return
                for channel in channels:
                    self._fork(channel)

    def stop_all(self) -> None:
        for pid in self._channels:
            os.kill(pid, self._guest.STOP_SIGNAL)
        for pid in self._channels:
            os.waitpid(pid, 0)

    def _fork(self, channel: int) -> None:
        try:
            pid = os.fork()
        except OSError:
            os.close(channel)
            return
        if pid == 0:
            self._become_worker(channel)
        self._channels[pid], self._watched[channel] = channel, pid
        self._poll.register(channel, select.POLLHUP)

    def _become_worker(self, channel: int) -> NoReturn:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(channel, CHANNEL, inheritable=False)
            os.closerange(
                CHANNEL + 1, max(channel, self._child_died + 1, *self._channels.values()) + 1
            )
            self._guest.serve()
            status = 0
        finally:
            os._exit(status)

    def _reap(self) -> None:
        while self._channels:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            channel = self._channels.pop(pid)
            if self._watched.pop(channel, None):
                self._poll.unregister(channel)
                os.set_blocking(channel, False)
                with contextlib.suppress(OSError):
                    os.write(channel, b"\nexit %d\n" % os.waitstatus_to_exitcode(status))
            os.close(channel)
