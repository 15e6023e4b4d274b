"""A script that runs a user's command, and sees that nothing which it starts is left behind.

    python keeper.py OWNER FOLDER PROGRAM [ARGS...]

When the command ends, when the keeper gets SIGTERM, or when the process OWNER dies, all that the
command started is stopped. If OWNER has died, FOLDER is removed too. The exit status is the
command's, as a shell gives it. It starts for every episode, so it imports little.
"""

import ctypes
import os
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_OF_GRACE = 0.3
_CANNOT_START = 127


class Keeper:
    def __init__(self, owner: int) -> None:
        self.owner, self.must_stop = owner, False
        # A signal writes to this pipe, so one that comes just before a wait is not missed.
        self.signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, self.note_stop)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_CHECKS, _SECONDS_BETWEEN_CHECKS)
        if sys.platform == "linux":  # An orphan, such as a daemon, then becomes our child.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def note_stop(self, *_: object) -> None:
        self.must_stop = True

    def is_orphan(self) -> bool:
        return os.getppid() != self.owner

    def run(self, command: list[str]) -> int:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            child = os.posix_spawnp(
                command[0], command, os.environ, setpgroup=0, setsigdef=ignored_by_python
            )
        except OSError as error:
            print(f"Cannot start {command[0]}: {error.strerror}.", file=sys.stderr)
            return _CANNOT_START
        try:
            return self.status_of(child)
        finally:
            _signal(-child, signal.SIGKILL)
            _kill_children()

    def status_of(self, child: int) -> int:
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == child:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            if deadline is None and (self.must_stop or self.is_orphan()):
                _signal(-child, signal.SIGTERM)
                deadline = time.monotonic() + _SECONDS_OF_GRACE
            if not ended:
                os.read(self.signals, 1024)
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
    keeper = Keeper(int(sys.argv[1]))
    exit_status = keeper.run(sys.argv[3:])
    if keeper.is_orphan():
        import shutil

        shutil.rmtree(sys.argv[2], ignore_errors=True)
    os._exit(exit_status)  # Python's own exit would let the timer's signal kill us.
