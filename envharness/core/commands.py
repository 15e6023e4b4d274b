"""A user's command line: its words, its script, and how it is started so that it ends with us."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from envharness.core.errors import InputError
from envharness.core.masking.mask import masked
from envharness.core.processes import KEEPER
from envharness.core.text import printable

KEPT_ERROR_BYTES = 16_000
_QUOTED_CHARACTERS = 1500
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")


def words_of(line: str) -> list[str]:
    """Split as a shell would, with nothing expanded."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"Cannot read the command {masked(line)!r}: {error}.") from None
    if not words or "\0" in line:
        raise InputError(f"The command {masked(line)!r} must be a program, and its arguments.")
    return words


def script_among(words: Sequence[str], folder: Path) -> int | None:
    """The place of the script that the command runs, as in `python agent.py`."""
    for place, word in enumerate(words):
        if word.endswith(_SCRIPT_SUFFIXES) and os.path.isfile(folder / word):  # noqa: PTH113
            return place  # `Path.is_file` would raise for a word that is too long for a name.
    return None


def kept(words: Sequence[str], folder: Path) -> list[str]:
    """The command under `keeper.py`. Start it from this process, in a session of its own."""
    return [sys.executable, "-I", "-S", KEEPER, str(os.getpid()), str(folder), *words]


def quoted_stderr(end: bytes) -> str:
    """A sentence for an error's message, from the last bytes that a process wrote."""
    text = printable(masked(end.decode(errors="replace"))).strip()
    return f"Its stderr ends: {text[-_QUOTED_CHARACTERS:]}" if text else "Its stderr is empty."
