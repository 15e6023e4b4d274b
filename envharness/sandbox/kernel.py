"""Asks Linux to restrict the calling process, for good. Each function raises if it is refused."""

import ctypes
import os
import signal
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

import py_landlock as landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs, get_supported_scope

OWN_PID = 0x7FF1F2F3
"""In a seccomp program, stands for the process that loads it."""
LIST = AccessFs.READ_DIR
READ = AccessFs.READ_FILE | LIST
RUN = READ | AccessFs.EXECUTE
WRITE = AccessFs(sum(AccessFs)) & ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.IOCTL_DEV)
_OF_FILES = AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP = 1, 4, 22
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_SECCOMP_MODE_FILTER, _BPF_INSTRUCTION_BYTES = 2, 8
_CAPABILITY_VERSION, _CAP_DAC_READ_SEARCH = 0x20080522, 1 << 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


class SyscallFilter:
    """A compiled seccomp program, laid out once so that each worker loads it with one call."""

    def __init__(self, program: bytes) -> None:
        self._program = ctypes.create_string_buffer(program)
        length = len(program) // _BPF_INSTRUCTION_BYTES
        self._header = ctypes.create_string_buffer(
            struct.pack("HP", length, ctypes.addressof(self._program))
        )

    def load(self) -> None:
        self._program.raw = self._program.raw.replace(
            struct.pack("I", OWN_PID), struct.pack("I", os.getpid())
        )
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(self._header))


def drop_privileges() -> None:
    """Root keeps only the right to read another user's Python, within Landlock's bounds."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_DUMPABLE, 0)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    held = (ctypes.c_uint32 * 6)()
    _check(_libc.capget(header, held))
    kept = held[0] & _CAP_DAC_READ_SEARCH
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))


def restrict_files(allowed: Mapping[AccessFs, Iterable[Path]]) -> None:
    """Deny every file but these, and signals to outsiders where the kernel can."""
    version = landlock.get_abi_version()
    handled = get_supported_fs(version)
    ruleset = landlock.create_ruleset(
        landlock.RulesetAttr(handled, 0, get_supported_scope(version))
    )
    for access, paths in allowed.items():
        for path in paths:
            try:
                opened = os.open(path, os.O_PATH)
            except OSError:
                continue
            rights = access & handled if path.is_dir() else access & handled & _OF_FILES
            landlock.add_rule(ruleset, landlock.PathBeneathAttr(rights, opened))
            os.close(opened)
    landlock.restrict_self(ruleset, None)
    os.close(ruleset)


def die_with(parent: int, how: signal.Signals) -> None:
    _prctl(_PR_SET_PDEATHSIG, how)
    if os.getppid() != parent:
        os._exit(1)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, first, second, 0, 0))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
