import shlex
import sys
import time
from pathlib import Path

import psutil

PARTS = Path(__file__).parent


def agent_running(code, *more):
    """`code` has `client`, `call` and `goal`. If one of its asserts fails, so does its episode."""
    return "cmd:" + shlex.join([sys.executable, "-S", str(PARTS / "client.py"), code, *more])


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.02)


def are_gone(pids):
    def is_gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert pids
    return all(map(is_gone, pids))
