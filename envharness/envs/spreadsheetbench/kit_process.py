"""The process that keeps LibreOffice warm, through its C interface, LibreOfficeKit.

Each line of input asks for `in.xlsx` in the working folder to be saved again as `out.xlsx`.
"""

import ctypes
import os
import resource
import signal
import sys
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from envharness.sandbox import kernel, runtime, syscalls
from envharness.sandbox.cell import lower_limit
from envharness.sandbox.levels import landlock_version

# Places in the kit's two tables of functions, which start with their size and only ever grow.
_DESTROY, _LOAD, _SAVE_AS = 1, 2, 2
_MEMORY_BYTES = 4 << 30
_SETTINGS = ("/etc/libreoffice", "/etc/passwd", "/var/lib/libreoffice", "/var/cache/fontconfig")


def _method(handle: int, place: int, result: Any, *arguments: Any) -> Any:
    table = ctypes.cast(handle, POINTER(POINTER(c_void_p)))[0]
    return CFUNCTYPE(result, c_void_p, *arguments)(table[place])


def _confine(library: Path) -> None:
    """A workbook can name other files and addresses, and an agent wrote this one."""
    lower_limit(resource.RLIMIT_DATA, _MEMORY_BYTES)
    if not (version := landlock_version()):
        return
    calls = kernel.SyscallFilter(syscalls.for_commands(version, contained=False))
    kernel.drop_privileges()
    readable = [*runtime.readable_by_commands(), library.parent.parent, *map(Path, _SETTINGS)]
    kernel.restrict_files({kernel.RUN: readable, kernel.WRITE: [Path.cwd(), Path(os.devnull)]})
    calls.load()


def serve(library: Path) -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # LibreOffice prints.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    source, target, profile = (
        (Path.cwd() / name).as_uri().encode() for name in ("in.xlsx", "out.xlsx", "profile")
    )
    _confine(library)
    start = ctypes.CDLL(str(library)).libreofficekit_hook_2
    start.restype, start.argtypes = c_void_p, [c_char_p, c_char_p]
    if not (office := start(bytes(library.parent), profile)):
        os._exit(1)
    for _ in sys.stdin.buffer:
        saved = False
        if document := _method(office, _LOAD, c_void_p, c_char_p)(office, source):
            save = _method(document, _SAVE_AS, c_int, c_char_p, c_char_p, c_char_p)
            saved = save(document, target, b"xlsx", None)
            _method(document, _DESTROY, None)(document)
        replies.write(b"saved\n" if saved else b"unsaved\n" if document else b"unreadable\n")
    os._exit(0)  # LibreOffice's own exit handlers can hang.


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
