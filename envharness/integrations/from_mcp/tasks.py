"""The tasks of an `McpEnv`, from a list or a file, and the checks that they declare."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from envharness.core.calls import parse_call
from envharness.core.config import as_list
from envharness.core.documents import MAX_BYTES, parse_document, validated
from envharness.core.errors import InputError
from envharness.core.files import read_text
from envharness.core.records import Action, Record

TASKS_VERSION = 1


def _read_call(written: Any) -> Any:
    if isinstance(written, str) and not (parse_call(written) or re.fullmatch(r"[\w./-]+", written)):
        raise ValueError(f"cannot read the call {written!r:.80}. Write name(key=<JSON>, ...)")
    return written


def _quoted(value: Any) -> Any:
    """YAML reads 010 as 8, and 12:30 as 750, so a number cannot be taken for its text."""
    if isinstance(value, int | float):
        raise ValueError(f"this was read as {value!r}. Put it in quotes, since it is text")
    return value


def _numbers_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _inside_the_folder(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError(f"{name!r} must be a relative path, inside the episode's folder")
    return name


def _valid_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"that is no regular expression: {error}") from None
    return pattern


Text = Annotated[str, BeforeValidator(_quoted)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Call = Annotated[Action, BeforeValidator(_read_call)]
Calls = Annotated[list[Call], BeforeValidator(as_list)]


class Check(Record):
    """What the result of `call` must be like. With no call, the agent's last message."""

    call: Call | None = None
    equals: Text | None = None
    contains: Texts = Field(default_factory=list)
    lacks: Texts = Field(default_factory=list)
    matches: Annotated[Text, AfterValidator(_valid_pattern)] | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.equals is None and not (any(self.contains) or self.lacks or self.matches):
            raise ValueError("a check needs equals, contains, lacks or matches")
        return self

    def holds_for(self, text: str) -> bool:
        return (
            (self.equals is None or text.strip() == self.equals.strip())
            and all(part in text for part in self.contains)
            and not any(part in text for part in self.lacks)
            and (self.matches is None or re.search(self.matches, text) is not None)
        )


class McpTask(Record):
    """One task. docs/environments/mcp.md describes the fields."""

    id: Annotated[Text, Field(min_length=1), BeforeValidator(_numbers_as_text)]
    goal: Annotated[str, Field(min_length=1)]
    type: Text = ""
    files: dict[Annotated[str, AfterValidator(_inside_the_folder)], Text] = Field(
        default_factory=dict
    )
    setup: Calls = Field(default_factory=list)
    check: Annotated[list[Check], BeforeValidator(as_list)] = Field(default_factory=list)
    expected: Calls | None = None
    data: dict[str, Any] = Field(default_factory=dict)
    version: Literal[1] = 1
    """For a row of JSON Lines, which has nowhere else to state it."""


def read_tasks(source: object, home: Path) -> dict[str, McpTask]:
    """`source` is a list of mappings, or the path of a file, from `home`."""
    if isinstance(source, str | Path):
        origin = str(path := home / Path(source).expanduser())
        rows = _rows_in(path)
    else:
        origin, rows = "task_list", _numbered(source, "task_list")
    tasks: dict[str, McpTask] = {}
    for place, row in rows:
        if isinstance(row, dict):  # A table's empty cell is written as null.
            row = {key: value for key, value in row.items() if value is not None}
        task = validated(McpTask, row, f"{origin}, {place}")
        if tasks.setdefault(task.id, task) is not task:
            raise InputError(f"{origin}, {place}: the id {task.id!r} is used twice.")
    if not tasks:
        raise InputError(f"{origin} has no tasks.")
    return tasks


def _rows_in(path: Path) -> list[tuple[str, Any]]:
    text = read_text(path, MAX_BYTES)
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        lines = enumerate(text.split("\n"), 1)
        return [(f"line {n}", _row_of(line, path, n)) for n, line in lines if line.strip()]
    data = parse_document(text, path)
    if isinstance(data, dict) and "tasks" in data:
        if (version := data.get("version")) not in (None, TASKS_VERSION, str(TASKS_VERSION)):
            raise InputError(
                f"{path} has version {version!r}, and this envharness reads tasks of version "
                f"{TASKS_VERSION}. Upgrade envharness, or correct the version."
            )
        for key in data.keys() - {"version", "tasks"}:
            raise InputError(f"{path} has the key {key!r}. It may hold only version and tasks.")
        data = data["tasks"]
    return _numbered(data, str(path))


def _row_of(line: str, path: Path, number: int) -> Any:
    try:
        json.loads(line)  # `parse_document` would go on to read it as YAML.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {number}: not valid JSON: {error}.") from None
    return parse_document(line, Path(f"{path}, line {number}"))


def _numbered(rows: object, origin: str) -> list[tuple[str, Any]]:
    if isinstance(rows, str) or not isinstance(rows, Sequence):
        raise InputError(f"{origin} must be a list of tasks, each with an id and a goal.")
    return [(f"task {number}", row) for number, row in enumerate(rows, 1)]
