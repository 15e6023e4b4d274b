"""The confinement of a worker that only computes: no files, network, processes or signals."""

import contextlib
import os
import resource
import signal
import sys
from pathlib import Path

from envharness.sandbox import runtime
from envharness.sandbox.levels import Level, landlock_version

_OPEN_FILES = 64


class Cell:
    """Built in the template, which it shuts off from files. Each worker then enters it."""

    def __init__(self, level: Level) -> None:
        self._template = os.getpid()
        self._base_bytes = _address_space()
        self._confined = level is not Level.UNCONFINED
        if self._confined:
            self._prepare_kernel(level)
        # The same modules can be imported in every sandbox.
        roots = runtime.import_roots()
        sys.path[:] = [entry for entry in sys.path if entry not in roots]

    def _prepare_kernel(self, level: Level) -> None:
        from envharness.sandbox import kernel, syscalls  # Linux only.

        landlock = landlock_version()
        self._filter = kernel.SyscallFilter(syscalls.for_hooks(landlock))
        self._die_with = kernel.die_with
        kernel.drop_privileges()
        if landlock or level is Level.KERNEL:
            kernel.restrict_files(
                {
                    kernel.READ: runtime.readable_by_hooks(),
                    kernel.LIST: [runtime.standard_library()],
                    kernel.WRITE: [Path(os.devnull)],
                }
            )
        self._try_entering()

    def _try_entering(self) -> None:
        """So that a kernel which refuses the filter is not taken for a fault of the hooks."""
        if (pid := os.fork()) == 0:
            try:
                self.enter()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(pid, 0)[1]:
            raise OSError("the kernel refused the seccomp filter")

    def enter(self) -> None:
        lower_limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
        if self._confined:
            self._die_with(self._template, signal.SIGKILL)
            self._filter.load()

    def limit(self, memory_mb: int, cpu_seconds: int) -> None:
        """`memory_mb` is on top of what the interpreter already uses."""
        lower_limit(resource.RLIMIT_CPU, cpu_seconds)
        lower_limit(resource.RLIMIT_AS, self._base_bytes + (memory_mb << 20))


def lower_limit(kind: int, value: int) -> None:
    """Refused only if the limit is already lower, and by macOS for memory."""
    with contextlib.suppress(ValueError):
        resource.setrlimit(kind, (value, value))


def _address_space() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    except OSError:
        return 0
