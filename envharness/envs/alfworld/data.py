"""Finding the games on disk."""

import functools
import os
import re
from pathlib import Path

from envharness.core.errors import InputError

SPLITS = ("train", "valid_seen", "valid_unseen")
GAME_FILE = "game.tw-pddl"
GAMES_FOLDER = "json_2.1.1"
TASK_ID = re.compile(r"\w[\w.-]{0,200}/\w[\w.-]{0,200}", re.ASCII)
_SOLVABLE = re.compile(rb'"solvable": *(\w+)')
_TAIL_BYTES = 4096


def data_folder(data: str | Path | None = None) -> Path:
    """`data`, or $ALFWORLD_DATA, or where ALFWorld's own download goes."""
    if not isinstance(data, str | Path | None):
        raise InputError(f"ALFWorld's data must be the path of a folder, not {data!r}.")
    return Path(data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()


def games_root(data: str | Path | None, split: str) -> Path:
    """The folder that holds the splits."""
    folder = data_folder(data)
    for root in (folder / GAMES_FOLDER, folder):
        if os.path.isdir(root / split):  # noqa: PTH112 (Path.is_dir raises for some bad paths.)
            return root.absolute()
    raise InputError(
        f"ALFWorld's {split} games are not in {folder}. Run `envrigger data alfworld`, or set "
        f"$ALFWORLD_DATA to the folder that holds {GAMES_FOLDER}."
    )


def list_split(split: Path) -> list[str]:
    """`list_tasks`, remembered until a task folder comes or goes: a Link builds many envs."""
    try:
        return list(_listing(split, split.stat().st_mtime_ns))
    except OSError:
        return []


@functools.lru_cache(maxsize=8)
def _listing(split: Path, changed_at: int) -> list[str]:
    return list_tasks(split)


forget_listings = _listing.cache_clear


def list_tasks(split: Path, task_folder: str | None = None) -> list[str]:
    """The games that ALFWorld itself plays, as "<task folder>/<trial folder>"."""
    folders = _folders(split) if task_folder is None else [task_folder]
    return [
        f"{folder}/{trial}"
        for folder in folders
        if "movable" not in folder and "Sliced" not in folder
        for trial in _folders(f"{split}/{folder}")
        if _is_playable(f"{split}/{folder}/{trial}/{GAME_FILE}")
    ]


def game_path(split: Path, task: object) -> Path | None:
    if not isinstance(task, str) or not TASK_ID.fullmatch(task):
        return None
    path = split / f"{task}/{GAME_FILE}"
    return path if path.is_file() else None


def _folders(parent: str | Path) -> list[str]:
    try:
        with os.scandir(parent) as entries:
            return sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"Cannot list {parent}: {error.strerror}.") from None


def _is_playable(path: str) -> bool:
    """The official files end with a `solvable` flag, so the rest need not be read."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            flag = _SOLVABLE.search(file.read())
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return flag is None or flag[1] == b"true"
