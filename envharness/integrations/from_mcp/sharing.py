"""Keeps two episodes from mixing on a server that has one state for all its clients."""

import contextlib
import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from envharness.core.errors import InputError


class Claim:
    """The last episode to begin on this machine has the server, and any other is stopped.

    To wait instead could be to wait for ever, since an env is not told when its agent gives up.
    """

    def __init__(self, url: str) -> None:
        name = hashlib.sha256(f"{os.getuid()} {url}".encode()).hexdigest()[:16]
        self._file = Path(tempfile.gettempdir(), f"envharness-mcp-{name}")
        self._lock, self._mark = FileLock(f"{self._file}.lock"), secrets.token_hex(16)
        with self._lock:
            self._file.unlink(missing_ok=True)
            with self._file.open("x") as file:  # It follows no link that was put there.
                file.write(self._mark)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No other episode can begin during this block."""
        with self._lock:
            if self._file.read_text() != self._mark:
                raise InputError(
                    "Another episode has reset the MCP server while this one was using it. Play "
                    "one at a time, with --concurrency 1 and no --workers, or give a `command`, "
                    "which starts a server for each episode."
                )
            yield
