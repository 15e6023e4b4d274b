"""An episode's own folder, under a name that is the same in every episode, so that they replay."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envharness.core.errors import InputError

SHOWN_PATH = "/workdir"
_AS_A_PATH = re.compile(rf"(?<![\w.-]){SHOWN_PATH}(?![\w-])")


class EpisodeFolder:
    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(
            prefix="envharness-mcp-", ignore_cleanup_errors=True
        )
        root = Path(self._root.name).resolve()
        self.path, self.log = root / "workdir", root / "stderr.txt"
        self.path.mkdir()

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            try:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_bytes(text.encode())
            except (FileExistsError, IsADirectoryError, NotADirectoryError, UnicodeError) as error:
                raise InputError(f"Cannot write the task's file {name!r}: {error}.") from None

    def real(self, data: Any) -> Any:
        """JSON data for the server."""
        return _with_texts(data, lambda text: _AS_A_PATH.sub(lambda _: str(self.path), text))

    def shown(self, data: Any) -> Any:
        """JSON data from the server."""
        return _with_texts(data, lambda text: text.replace(str(self.path), SHOWN_PATH))

    def remove(self) -> None:
        self._root.cleanup()


def _with_texts(data: Any, change: Any) -> Any:
    if isinstance(data, dict):
        return {change(key): _with_texts(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_texts(item, change) for item in data]
    return change(data) if isinstance(data, str) else data
