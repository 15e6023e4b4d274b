"""The reference's two formats, checkpoints and corpus rows, read as one record."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from envharness.core.documents import validated
from envharness.core.errors import InputError, unknown
from envharness.core.files import read_text
from envharness.core.records import Action, Record

MAX_FILE_BYTES = 64 << 20
_COMMAND_ARGUMENTS = {"alfworld": "text", "webarena": "action_str"}
"""These envs take commands here, and there the one argument of a tool named `do`."""
_ENV_TYPES = ("toy24", *_COMMAND_ARGUMENTS, "swebench", "officeqa", "spreadsheetbench")
_GAME_FILE = re.compile(r"(?:^|/)([^/]+)/([^/]+/[^/]+)/game\.tw-pddl$")


class Saved(Record):
    """One reshaped task. A layer is a Setup's actions, or the source of Rules."""

    env: dict[str, Any]
    task: str | None
    layers: list[list[Action] | str]
    command_argument: str | None
    notes: list[str] = Field(default_factory=list)


class _Call(Record):
    name: str
    kwargs: dict[str, Any] = Field(default_factory=dict)


class _Row(BaseModel):
    game_file: str
    rules_code: str | None = None
    in_env_actions: list[_Call] | None = None


class _EnvState(BaseModel):
    reset_seed: int | None = None
    reset_options: dict[str, Any] | None = None
    initial_numbers: list[float] | None = None
    target: int | float | None = None


class _Env(BaseModel):
    type: str
    state: _EnvState = Field(default_factory=_EnvState)


class _HarnessState(BaseModel):
    actions: list[_Call] = Field(default_factory=list)
    rules_code: str = ""


class _Harness(BaseModel):
    type: Literal["setup", "rules"]
    state: _HarnessState


class _Checkpoint(BaseModel):
    env: _Env
    harnesses: list[_Harness]
    metadata: dict[str, Any] | None = None


def read_entries(path: Path) -> Iterator[tuple[str, Any]]:
    """Each JSON value in a file, with its place. A line that is not JSON gives None."""
    text = read_text(path, MAX_FILE_BYTES)
    if isinstance(whole := _json(text), list):
        yield from ((f"{path}[{index}]", entry) for index, entry in enumerate(whole))
    elif whole is not None and path.suffix.lower() != ".jsonl":
        yield str(path), whole
    elif path.suffix.lower() == ".json":
        raise InputError(f"{path} is not valid JSON.")
    else:
        lines = enumerate(text.split("\n"), 1)
        yield from ((f"{path}:{number}", _json(line)) for number, line in lines if line.strip())


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def is_checkpoint(entry: Any) -> bool:
    return isinstance(entry, dict) and "schema_version" in entry


def is_row(entry: Any) -> bool:
    return isinstance(entry, dict) and "game_file" in entry


def read_row(entry: Any) -> Saved:
    if not is_row(entry):
        raise InputError("It is not a JSON object with a `game_file`.")
    if entry.get("mutation_code") and not entry.get("rules_code"):
        raise InputError(
            "Its `mutation_code` is for hooks that no longer exist. Convert it to `rules_code` "
            "with the reference's own converter."
        )
    row = validated(_Row, entry, "The row")
    if not (game := _game(row.game_file)):
        raise InputError(f"{row.game_file!r} does not end in SPLIT/TASK/TRIAL/game.tw-pddl.")
    layers = [_actions(row.in_env_actions or [], "text"), (row.rules_code or "")]
    return _saved("alfworld", {"split": game[0]}, game[1], layers, [])


def read_checkpoint(entry: dict[str, Any], tasks: Mapping[int, str]) -> Saved:
    if (version := entry["schema_version"]) != 1:
        raise InputError(f"Its schema_version is {version!r}, and only 1 can be read.")
    checkpoint = validated(_Checkpoint, entry, "The checkpoint")
    name, state, notes = checkpoint.env.type, checkpoint.env.state, []
    if name not in _ENV_TYPES:
        raise unknown("env type", name, _ENV_TYPES)
    if (checkpoint.metadata or {}).get("best_effort"):
        notes.append("The reference did not accept this candidate: it is only its best effort.")
    if state.initial_numbers:
        notes.append("It was saved during an episode. The stack starts that episode afresh.")
    layers: list[list[Action] | str] = [
        h.state.rules_code
        if h.type == "rules"
        else _actions(h.state.actions, _COMMAND_ARGUMENTS.get(name))
        for h in checkpoint.harnesses
    ]
    return _saved(name, *_start(name, state, tasks), layers, notes)


def _start(
    name: str, state: _EnvState, tasks: Mapping[int, str]
) -> tuple[dict[str, Any], str | None]:
    """The env's options, and its task."""
    options, seed = state.reset_options or {}, state.reset_seed or 0
    given = tasks.get(seed)
    if name == "toy24":
        numbers = options.get("numbers") or state.initial_numbers or (given and _json(f"[{given}]"))
        if numbers:
            return {"numbers": numbers, "target": options.get("target", state.target or 24)}, None
    elif task := given or options.get("game_file") or options.get("instance_id"):
        game = _game(str(task))
        return ({"split": game[0]}, game[1]) if game else ({}, str(task))
    raise InputError(
        f"It names its task only by the seed {seed}, which picks from the reference's own list. "
        f"Name the task with --task {seed}={'3,3,7,7' if name == 'toy24' else 'ID'}."
    )


def _game(path: str) -> tuple[str, str] | None:
    found = _GAME_FILE.search(path.strip().replace("\\", "/"))
    return (found[1], found[2]) if found else None


def _actions(calls: list[_Call], argument: str | None) -> list[Action]:
    return [
        Action(text=str(call.kwargs[argument]))
        if call.name == "do" and argument and argument in call.kwargs
        else Action(name=call.name, args=call.kwargs)
        for call in calls
    ]


def _saved(
    name: str, options: dict[str, Any], task: str | None, layers: list[Any], notes: list[str]
) -> Saved:
    return Saved(
        env={"name": name, **options},
        task=task,
        layers=[layer for layer in layers if (layer.strip() if isinstance(layer, str) else layer)],
        command_argument=_COMMAND_ARGUMENTS.get(name),
        notes=notes,
    )
