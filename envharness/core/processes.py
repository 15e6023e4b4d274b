"""Stops a process together with all that it has started."""

import contextlib
import os
import signal
from pathlib import Path
from typing import NoReturn

KEEPER = str(Path(__file__).with_name("keeper.py"))


def kill_tree(pid: int) -> None:
    """This process itself is spared."""
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            # multiprocessing's and loky's trackers clean up after us, and then leave.
            with contextlib.suppress(psutil.Error):
                words = process.cmdline()
                if KEEPER in words:  # It stops what it keeps, and removes its folder.
                    process.send_signal(signal.SIGHUP)
                elif process.pid != os.getpid() and "resource_tracker" not in str(words):
                    process.kill()


def exit_at_once(status: int) -> NoReturn:
    """Without waiting for any thread, and with no child left behind."""
    kill_tree(os.getpid())
    os._exit(status)
