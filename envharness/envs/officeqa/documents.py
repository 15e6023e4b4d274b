"""The documents, and the three ways to look at them. Nothing else can be read through these."""

import fnmatch
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from envharness.core.errors import InputError, ToolError
from envharness.core.files import read_text
from envharness.core.text import shortened

GLOB_HITS, GREP_HITS, READ_LINES, MAX_READ_LINES, MAX_OUTPUT = 50, 60, 200, 400, 6000
_MAX_PATTERN, _HIT_LENGTH, _ROOM_FOR_NOTE = 1000, 400, 100
_MAX_BYTES = 2**30


class Documents:
    """The .txt files in `folder`. A link counts only if it leads to another of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        paths = (Path(parent, name) for parent, _, names in os.walk(self._folder) for name in names)
        self._names = sorted(
            name
            for path in paths
            if self._is_document(path)
            and "/." not in f"/{(name := path.relative_to(self._folder).as_posix())}"
        )
        if not self._names:
            raise InputError(
                f"{folder} holds no .txt documents. Unpack them there, or name their folder with "
                "`--option docs=DIR`. Links that lead out of the folder are not followed, so copy "
                "the files out of a download cache."
            )

    def _is_document(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        is_text = path.suffix.lower() == real.suffix.lower() == ".txt"
        return is_text and real.is_relative_to(self._folder) and real.is_file()

    def named(self, path: str) -> list[str]:
        """The documents at or below a path; or else those with that file name."""
        wanted = PurePosixPath(path.strip()).as_posix()
        below = [n for n in self._names if wanted in (".", n) or n.startswith(f"{wanted}/")]
        return below or [name for name in self._names if name.endswith(f"/{wanted}")]

    def _existing(self, path: str) -> list[str]:
        if not (names := self.named(path)):
            raise ToolError(f"there is no document {shortened(path, 100)!r}. Find one with glob.")
        return names

    def _text(self, name: str) -> str:
        if not self._is_document(path := self._folder / name):  # It may have changed since.
            raise ToolError(f"{name} is no longer a document.")
        return read_text(path, _MAX_BYTES)

    def glob(self, pattern: str) -> str:
        plain = _checked(pattern).strip().removeprefix("./").replace("**/", "*")
        found = {*fnmatch.filter(self._names, plain), *fnmatch.filter(self._names, f"*/{plain}")}
        return _listed(sorted(found), GLOB_HITS, "No document matches.")

    def grep(self, pattern: str, path: str = ".") -> str:
        hits = self._hits(_checked(pattern).lower(), self._existing(path))
        return _listed(hits, GREP_HITS, "No line matches.")

    def _hits(self, needle: str, names: list[str]) -> Iterator[str]:
        for name in names:
            if needle not in (text := self._text(name)).lower():
                continue
            for number, line in enumerate(text.split("\n"), 1):
                if (place := line.lower().find(needle)) >= 0:
                    start = max(0, place - _HIT_LENGTH // 2) if len(line) > _HIT_LENGTH else 0
                    shown = ("…" if start else "") + shortened(line[start:], _HIT_LENGTH)
                    yield f"{name}:{number}: {shown}"

    def read(self, path: str, start: int = 1, limit: int = READ_LINES) -> str:
        name, *others = self._existing(path)
        if others:
            raise ToolError(f"that names {len(others) + 1} documents. Name one, such as {name}.")
        lines = self._text(name).rstrip("\n").split("\n")
        if not 1 <= start <= len(lines) or limit < 1:
            raise ToolError(f"{name} has lines 1 to {len(lines)}, and limit is at least 1.")
        chosen = lines[start - 1 : start - 1 + min(limit, MAX_READ_LINES)]
        shown = _fitting(f"{number}: {line}" for number, line in enumerate(chosen, start))
        if (following := start + len(shown)) <= len(lines):
            shown.append(f"[It has {len(lines)} lines. Read on with start={following}.]")
        return "\n".join(shown)


def _checked(pattern: str) -> str:
    if not 1 <= len(pattern) <= _MAX_PATTERN:
        raise ToolError(f"a pattern has 1 to {_MAX_PATTERN} characters.")
    return pattern


def _fitting(lines: Iterable[str]) -> list[str]:
    """As many whole lines as the output's limit allows, or else the start of the first."""
    kept: list[str] = []
    room = MAX_OUTPUT - _ROOM_FOR_NOTE
    for line in lines:
        if len(line) > room:
            return kept or [shortened(line, room)]
        kept.append(line)
        room -= len(line) + 1
    return kept


def _listed(hits: Iterable[str], most: int, if_none: str) -> str:
    found = list(itertools.islice(hits, most + 1))
    shown = _fitting(found[:most])
    note = ["[More match. Narrow the search.]"] if len(shown) < len(found) else []
    return "\n".join(shown + note) or if_none
