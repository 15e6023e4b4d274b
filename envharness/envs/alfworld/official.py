"""The official engine, kept in a process of its own.

In ours it would overwrite `sys.argv` and `sys.stdout`, corrupt other threads' games, and leak.
"""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any

from envharness.core.errors import EnvHarnessError, missing_extra
from envharness.envs.alfworld.game import GameFile

RESETS_PER_PROCESS = 50
"""The planner library never frees a game, so the process is replaced after this many."""
REPLY_SECONDS = 600.0


class EngineError(EnvHarnessError):
    """The official engine raised, died or hung."""

    source = "env"


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("alfworld", "textworld", "fast_downward")))


class OfficialEngine:
    """With `stock`, TextWorld repeats its grounding and parsing exactly as it is shipped."""

    text: str
    commands: list[str]
    won: bool

    def __init__(self, stock: bool = False) -> None:
        if not is_installed():
            raise missing_extra('ALFWorld\'s engine="textworld"', "alfworld")
        self._stock = stock
        self._child: _Child | None = None
        self._resets = 0

    def reset(self, game: GameFile) -> None:
        if not (self._child and self._child.is_usable() and self._resets < RESETS_PER_PROCESS):
            self.close()
            self._child, self._resets = _Child(self._stock), 0
        self._resets += 1
        self._ask({"game": game._asdict()})

    def step(self, command: str) -> None:
        self._ask({"command": command})

    def close(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None

    def _ask(self, request: dict[str, Any]) -> None:
        if not (self._child and self._child.is_usable()):
            raise EngineError("The official ALFWorld engine is not running. Call reset().")
        try:
            reply = self._child.ask(request)
            if "error" in reply:
                raise EngineError(f"The official ALFWorld engine failed: {reply['error'][:500]}")
        except BaseException:  # After an interrupt, the next reply would answer this request.
            self.close()
            raise
        self.text, self.commands, self.won = reply["text"], reply["commands"], reply["won"]


class _Child:
    def __init__(self, stock: bool) -> None:
        program = Path(__file__).with_name("official_process.py")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-P", program, *(["--stock"] if stock else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Importing alfworld creates the folder that this names. The games come by pipe.
            env={**os.environ, "ALFWORLD_DATA": tempfile.gettempdir()},
        )
        self.stop = weakref.finalize(self, _stop, self._process, self._log, self._owner)

    def is_usable(self) -> bool:
        """A forked copy must not talk to its parent's engine."""
        return self._owner == os.getpid() and self._process.poll() is None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        process = self._process
        assert process.stdin and process.stdout
        watchdog = threading.Timer(REPLY_SECONDS, process.kill)
        watchdog.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
            line = process.stdout.readline()
        finally:
            watchdog.cancel()
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        self._log.seek(0)
        last_words = self._log.read()[-300:].decode(errors="replace").strip()
        return {"error": f"it died, or gave no reply in {REPLY_SECONDS:g} s. {last_words}"}


def _stop(process: subprocess.Popen[bytes], log: IO[bytes], owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
    for file in (process.stdin, process.stdout, log):
        with contextlib.suppress(OSError):
            assert file
            file.close()
