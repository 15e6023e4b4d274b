"""Reading text as people really save it, and writing files that are whole or absent."""

import codecs
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from envharness.core.errors import InputError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(head: bytes) -> str:
    """The codec for a file that starts with `head`. It drops a byte order mark."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    if len(head) >= 4 and not any(head[1:4:2]) and all(head[0:4:2]):
        return "utf-16-le"
    if len(head) >= 4 and not any(head[0:4:2]) and all(head[1:4:2]):
        return "utf-16-be"
    return "utf-8-sig"


def read_text(path: Path, max_bytes: int) -> str:
    """A small text file, with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes:,} bytes for such a file.")
    try:
        text = raw.decode(detect_encoding(raw))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as file:
        file.write(text)


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[TextIO]:
    """Write through a temporary file, so that a kill never leaves half of one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
