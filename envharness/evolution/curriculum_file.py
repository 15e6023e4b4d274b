"""A curriculum's file, in JSON Lines: a header, then each draw and report as it happened.

Lines are only ever added, under a lock, so any number of processes can share it.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import Field

from envharness.core.documents import validated
from envharness.core.errors import InputError
from envharness.core.outputs import Output, opens_with
from envharness.core.records import Record

FORMAT, VERSION, SUFFIX = "envharness curriculum", 1, ".jsonl"
_OUTPUT = Output("a curriculum", (SUFFIX,), opens_with(f'{{"format": "{FORMAT}"'))


class Settings(Record):
    group_size: int = Field(ge=2, le=4096)
    groups_per_batch: int = Field(ge=1)
    share: float = Field(gt=0, lt=1)
    mastered: float = Field(gt=0, le=1)
    seed: int


class Entry(Record):
    """A task of the curriculum."""

    stack: int = Field(ge=0)
    """A place in the header's `stacks`."""
    task: str
    """What that stack calls it."""
    kin: str | None
    """Its component, or its task type. None for an original task."""


class Header(Record):
    settings: Settings
    tasks: dict[str, Entry] = Field(min_length=1)
    stacks: list[dict[str, Any]]


class Event(Record):
    """A draw, or if it has outcomes, a report."""

    task: str
    seed: int | None
    key: str | None = None
    outcomes: list[bool] | None = None


class CurriculumFile:
    """One process's view of the file. It remembers how far it has read."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._offset = self._lines = 0
        self._last_line = b""

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock if its holder is killed."""
        real = self.path.resolve()
        try:
            with FileLock(real.with_name(f".{real.name}.lock")):
                yield
        except OSError as error:
            raise InputError(f"Cannot use {self.path}: {error.strerror}.") from None

    def check_is_free(self) -> None:
        if self.path.suffix.lower() != SUFFIX:  # By that, an adapter tells it from a stack file.
            raise InputError(f"A curriculum's file must end in {SUFFIX}, unlike {self.path}.")
        _OUTPUT.check(self.path)

    def write(self, header: Header, events: Sequence[Event]) -> None:
        first = json.dumps({"format": FORMAT, "version": VERSION, **header.model_dump()})
        _OUTPUT.write(self.path, "".join([f"{first}\n", *map(_line_of, events)]))

    def read_header(self) -> Header:
        """And start reading the events from the first."""
        try:
            with self.path.open("rb") as file:
                line = file.readline()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        data = _parsed(line)
        if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
            raise InputError(
                f"{self.path} is not a curriculum as envharness writes it, in UTF-8, or its first "
                "line is damaged."
            )
        if (version := data.pop("version", None)) != VERSION:
            raise InputError(
                f"{self.path} has version {version!r}, and this envharness reads curriculum "
                f"version {VERSION}. Upgrade envharness."
            )
        header = validated(Header, data, f"{self.path}, line 1")
        if any(entry.stack >= len(header.stacks) for entry in header.tasks.values()):
            raise InputError(f"{self.path}, line 1: a task names a stack that is not there.")
        self._offset, self._lines, self._last_line = len(line), 1, line
        return header

    def new_events(self) -> Iterator[Event]:
        """Those since the last call. A last line that a kill cut short is left unread."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset - len(self._last_line))
                is_as_we_left_it = file.read(len(self._last_line)) == self._last_line
                lines = file.readlines()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        if not is_as_we_left_it:
            raise InputError(f"{self.path} was replaced while it was in use. Open it again.")
        for line in lines:
            event, place = None, f"{self.path}, line {self._lines + 1}"
            if (data := _parsed(line)) is not None:
                event = validated(Event, data, place)
            elif not line.endswith(b"\n"):
                return
            elif line.strip():
                raise InputError(f"{place} is damaged. Delete that line to go on without it.")
            self._offset += len(line)
            self._lines, self._last_line = self._lines + 1, line
            if event:
                yield event

    def append(self, event: Event) -> None:
        """Hold the lock, and read the new events first."""
        os.truncate(self.path, self._offset)  # Drops what a kill left of a line.
        start = "" if self._last_line.endswith(b"\n") else "\n"
        with self.path.open("ab") as file:
            file.write((start + _line_of(event)).encode())


def _line_of(event: Event) -> str:
    return json.dumps(event.model_dump(exclude_defaults=True)) + "\n"


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
