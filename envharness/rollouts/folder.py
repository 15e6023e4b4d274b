"""An output folder that one process owns, and that only the same command may resume."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from envharness.core.config import AGENT_CODE, Manifest
from envharness.core.errors import InputError
from envharness.core.files import read_text, write_text
from envharness.core.folders import EPISODES, KINDS, SPENDING, FolderKind
from envharness.core.secrets import scrubbed

_MAX_MANIFEST_BYTES = 256 << 20


@contextlib.contextmanager
def claimed(folder: Path, kind: FolderKind, manifest: Manifest) -> Iterator[None]:
    """Lock `folder`, and write its manifest, or check it against the one that is there."""
    lock = FileLock(folder / ".lock", thread_local=False)
    try:
        _refuse_foreign_contents(folder, kind)
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot use {folder} as a folder: {error.strerror}. Choose another --out."
        ) from None
    try:
        _record(folder / kind.manifest, kind, manifest)
        yield
    finally:
        lock.release()


def _refuse_foreign_contents(folder: Path, kind: FolderKind) -> None:
    """Other files, such as a log or notes, may share the folder."""
    signs_of_a_command = [*(other.manifest for other in KINDS), EPISODES, SPENDING]
    names = [*signs_of_a_command, *kind.contents]
    taken = [name for name in names if _holds_something(folder / name)]
    # Looked for last, since another process may be starting the same command just now.
    if taken and not (folder / kind.manifest).exists():
        raise InputError(
            f"{folder} already holds {taken[0]} but no {kind.manifest}, so this command did not "
            "write it. Choose another --out."
        )


def _holds_something(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def _record(path: Path, kind: FolderKind, manifest: Manifest) -> None:
    config = json.loads(json.dumps(scrubbed(manifest.values), default=str))
    if path.exists():
        stored = _with_defaults(read_config(path), manifest.defaults)
        if stored == config:
            return
        old, new = _what_must_stay(stored), _what_must_stay(config)
        old_code, new_code = old.pop(AGENT_CODE, None), new.pop(AGENT_CODE, None)
        if changed := [key for key in {**old, **new} if old.get(key) != new.get(key)]:
            changes = "; ".join(_change(key, old.get(key), new.get(key)) for key in changed)
            raise InputError(
                f"{path.parent} was started with a different config ({changes}). Repeat the first "
                "command to resume it, or choose another --out."
            )
        if old_code and new_code and old_code != new_code:
            raise InputError(
                f"The agent's code has changed since {path.parent} was started, so the episodes "
                "there are another agent's. Choose another --out."
            )
    data = {"version": kind.version, "envharness": version("envharness"), "config": config}
    write_text(path, json.dumps(data, indent=2) + "\n")


def _with_defaults(stored: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """So that a folder still resumes after its command has gained an option."""
    filled = dict(stored)
    for key, default in defaults.items():
        if key not in stored:
            filled[key] = default
        elif isinstance(stored[key], dict) and isinstance(default, Mapping):
            filled[key] = _with_defaults(stored[key], default)
    return filled


def _what_must_stay(config: dict[str, Any]) -> dict[str, Any]:
    """A hosted model's room may change, since a reply that is cut off is never used."""
    kept = {k: _what_must_stay(v) if isinstance(v, dict) else v for k, v in config.items()}
    if "temperature" in kept:
        kept.pop("max_reply_tokens", None)
        kept["temperature"] = kept.pop("ignored_temperature", kept["temperature"])
    return kept


def _change(key: str, old: Any, new: Any) -> str:
    change = f"{key} was {json.dumps(old)}, now {json.dumps(new)}"
    return change if len(change) < 160 else f"{key} changed"


def read_config(manifest: Path) -> dict[str, Any]:
    latest = next((kind.version for kind in KINDS if kind.manifest == manifest.name), 1)
    try:
        data = json.loads(read_text(manifest, _MAX_MANIFEST_BYTES))
        found = data["version"]
        if found in range(1, latest + 1):
            return dict(data["config"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{manifest} is damaged, or is not ours. Choose another folder.") from None
    raise InputError(
        f"{manifest} has format version {found!r}, and this envharness reads version "
        f"{latest}. Upgrade envharness."
    )


def whole_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each finished line of an append-only file, with its offset."""
    if not path.exists():
        return
    with path.open("rb") as file:
        offset = 0
        for line in file:
            if line.endswith(b"\n"):
                yield offset, line
            offset += len(line)


def open_for_appending(path: Path) -> BinaryIO:
    """Open a JSON Lines file, first dropping a last line that a kill tore."""
    file = path.open("a+b")
    end = start = file.seek(0, 2)
    while start > 0:
        step = min(start, 1 << 16)
        file.seek(start := start - step)
        if (newline := file.read(step).rfind(b"\n")) >= 0:
            start += newline + 1
            break
    if start < end:
        file.seek(start)
        try:
            json.loads(file.read())
            file.write(b"\n")  # Whole but for its line end.
        except ValueError:
            file.truncate(start)
        file.flush()
    return file
