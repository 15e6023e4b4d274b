"""A script that runs a user's command, and sees that nothing which it starts is left behind.

    python keeper.py OWNER FOLDER PROGRAM [ARGS...]

When the command ends, when the keeper gets SIGTERM, or when the process OWNER dies, all that the
command started is stopped. If OWNER has died, or sends SIGHUP to say that it is about to, FOLDER is
removed too. The exit status is the command's, as a shell gives it.

It starts for every episode, so it imports little.
"""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_OF_GRACE = 0.3
_FOR_EVER = float("inf")
_CANNOT_START = 127


class Keeper:
    def __init__(self, owner: int) -> None:
        self.owner, self.received = owner, set[int]()
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD, signal.SIGALRM):
            signal.signal(number, lambda number, frame: self.received.add(number))

    def is_abandoned(self) -> bool:
        return os.getppid() != self.owner or signal.SIGHUP in self.received

    def run(self, command: list[str], folder: str) -> int:
        """The work is a child's, since Ray kills a worker's own children with no warning."""
        front = os.getpid()
        if child := os.fork():
            return self.status_of(child, stop=lambda: _signal(child, signal.SIGTERM))
        self.owner = front
        os.setpgid(0, 0)
        status = self.keep(command)
        if self.is_abandoned():
            import shutil

            shutil.rmtree(folder, ignore_errors=True)
        return status

    def keep(self, command: list[str]) -> int:
        if sys.platform == "linux":  # An orphan, such as a daemon, then becomes our child.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            child = os.posix_spawnp(
                command[0], command, os.environ, setpgroup=0, setsigdef=ignored_by_python
            )
        except OSError as error:
            print(f"Cannot start {command[0]}: {error.strerror}.", file=sys.stderr)
            return _CANNOT_START
        try:
            return self.status_of(child, lambda: _signal(-child, signal.SIGTERM), _SECONDS_OF_GRACE)
        finally:
            _signal(-child, signal.SIGKILL)
            _kill_children()

    def status_of(self, child: int, stop: Callable[[], object], grace: float = _FOR_EVER) -> int:
        """It waits no longer once it is abandoned, or `grace` seconds after SIGTERM."""
        # A signal writes to this pipe, so one that comes just before a wait is not missed.
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_CHECKS, _SECONDS_BETWEEN_CHECKS)
        deadline = _FOR_EVER
        while time.monotonic() < deadline and not self.is_abandoned():
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == child:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            if signal.SIGTERM in self.received:
                self.received.remove(signal.SIGTERM)
                stop()
                deadline = min(deadline, time.monotonic() + grace)
            if not ended:
                os.read(signals, 1024)
        return 128 + signal.SIGKILL


def _signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def _kill_children() -> None:
    """The children of each become ours in turn."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return  # There is none, as is usual.
    while killed := [child for child in _children() if _signal(child, signal.SIGKILL)]:
        for child in killed:
            os.waitpid(child, 0)


def _children() -> list[int]:
    from pathlib import Path

    children = []
    for file in Path("/proc").glob("[0-9]*"):
        try:
            parent = (file / "stat").read_bytes().rpartition(b")")[2].split()[1]
        except (OSError, IndexError):
            continue
        if int(parent) == os.getpid():
            children.append(int(file.name))
    return children


if __name__ == "__main__":
    # Python's own exit would let the timer's signal kill us.
    os._exit(Keeper(int(sys.argv[1])).run(sys.argv[3:], folder=sys.argv[2]))
