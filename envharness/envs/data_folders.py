"""Finds the folder of a benchmark whose data the user supplies."""

import os
from pathlib import Path

from envharness.core.errors import InputError


def data_folder(given: str | Path | None, variable: str, marker: str, advice: str) -> Path:
    """`given` or `$variable`. The file `marker` is in it, or in just one of its folders."""
    how = f"{advice} Then set {variable} to that folder, or pass it as `--option data=DIR`."
    if not (named := given or os.environ.get(variable)):
        raise InputError(f"This env needs data. {how}")
    folder = Path(str(named)).expanduser().resolve()
    if folder.name == marker:
        folder = folder.parent
    if (folder / marker).is_file():
        return folder
    below = sorted(path.parent for path in folder.glob(f"*/{marker}"))
    if len(below) > 1:
        raise InputError(f"{named} holds several data sets. Name one of them, such as {below[0]}.")
    if not below:
        problem = f"has no {marker}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{named} {problem}. {how}")
    return below[0]
