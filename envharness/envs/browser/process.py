"""Starts the driver, and talks to it.

The browser lives in another process because Playwright is bound to one thread and takes over its
event loop, WebArena reads its addresses once per process, and their pins clash with training's.
"""

import ast
import contextlib
import functools
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from envharness.core.errors import EnvHarnessError, InputError, missing_extra
from envharness.core.text import printable, shortened

# Programs are named by variables, never by options: a stack file must not choose what runs.
PYTHON_VARIABLE = "ENVHARNESS_BROWSER_PYTHON"
CHROMIUM_VARIABLE = "ENVHARNESS_CHROMIUM"
_BROWSERS = (
    "chromium-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
)
_SECONDS = 300
_SERVE = (
    "import sys, types; package = sys.modules['driver'] = types.ModuleType('driver');"
    "package.__path__ = [sys.argv[1]]; from driver.serve import main; main(sys.argv[2])"
)
_LOCATE = (
    "import sys; from importlib.util import find_spec; name = sys.argv[1];"
    "find_spec('browsergym.' + name).name; "
    "print(ascii(list(find_spec(name).submodule_search_locations)[0]))"
)

Judge = Callable[[list[dict[str, str]]], str]


class BrowserError(EnvHarnessError):
    """The browser, a site or an evaluator failed."""

    source = "env"


def driver_python() -> str:
    return os.environ.get(PYTHON_VARIABLE) or sys.executable


@functools.cache
def package_folder(python: str, benchmark: str) -> Path:
    """Where `python` has the benchmark's own package, which is named as its extra is."""
    try:
        done = subprocess.run([python, "-Pc", _LOCATE, benchmark], capture_output=True, text=True)
    except OSError as error:
        raise InputError(
            f"Cannot run {python}: {error.strerror}. Correct or unset {PYTHON_VARIABLE}."
        ) from None
    if done.returncode:
        raise InputError(
            f"{missing_extra(f'The env {benchmark!r}', benchmark)}\nIt was not found in {python}. "
            f"To keep it in another environment, set {PYTHON_VARIABLE} to that one's python."
        )
    return Path(ast.literal_eval(done.stdout.strip().rpartition("\n")[2]))


def _chromium() -> str | None:
    """None: the one that Playwright installs."""
    if not (named := os.environ.get(CHROMIUM_VARIABLE)):
        return next(filter(None, map(shutil.which, _BROWSERS)), None)
    if not (found := shutil.which(named)):
        raise InputError(f"{CHROMIUM_VARIABLE} is {named!r}, which is no program. Correct it.")
    return found


class Driver:
    """For one thread at a time. Its process ends when it is closed, or when this one ends."""

    def __init__(self, benchmark: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [driver_python(), "-Pc", _SERVE, str(Path(__file__).with_name("driver")), benchmark],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={name: value for name, value in os.environ.items() if "API_KEY" not in name},
            start_new_session=True,  # Ctrl-C is for us to handle.
        )
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        reading = (self._process.stdout, self._lines)
        threading.Thread(target=_forward, args=reading, daemon=True).start()
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    def launch(self, pause: float = 0) -> None:
        """The browser waits `pause` seconds after each click, key or navigation."""
        try:
            self.call("launch", program=_chromium(), pause=pause)
        except BrowserError as error:
            raise InputError(
                f"Cannot start Chromium. Install it (on Debian: apt install chromium), or set "
                f"{CHROMIUM_VARIABLE} to its path. {error}"
            ) from None

    def call(
        self, method: str, *, judge: Judge | None = None, seconds: float = _SECONDS, **args: Any
    ) -> Any:
        """After a fault the driver may be in any state, so it is closed."""
        try:
            reply = self._exchange({"method": method, **args}, seconds)
            while "judge" in reply and judge:
                reply = self._exchange(judge(reply["judge"]), seconds)
            if "result" not in reply:
                cause = printable(shortened(reply.get("error", "it needs a judge"), 600))
                raise BrowserError(f"The browser failed to {method.replace('_', ' ')}: {cause}")
        except BaseException:
            self._process.kill()
            self.close()
            raise
        return reply["result"]

    def _exchange(self, message: Any, seconds: float) -> dict[str, Any]:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # A dead driver is reported below.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()
        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            raise BrowserError(f"The browser gave no answer in {seconds:g} s.") from None
        if not line.endswith(b"\n"):
            self._log.seek(0)
            said = self._log.read()[-300:].decode(errors="replace").strip().rpartition("\n")[2]
            raise BrowserError(f"The browser's driver died. {printable(said)}".strip())
        return dict(json.loads(line))


def _forward(stream: IO[bytes], lines: queue.SimpleQueue[bytes]) -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(b"")


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    """However the driver ends, Playwright's own process then closes the browser."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        assert process.stdin
        process.stdin.close()
        process.wait(10)
    process.kill()
    process.wait()
    log.close()
