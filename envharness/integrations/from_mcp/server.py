"""The server of one episode: a new process in a new folder, or a new session at an address."""

import contextlib
import os
import shutil
import sys
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from envharness.core.commands import script_among, words_of
from envharness.core.errors import InputError
from envharness.core.records import Tool
from envharness.integrations.from_mcp.content import text_of, tool_of
from envharness.integrations.from_mcp.folder import EpisodeFolder
from envharness.integrations.from_mcp.sharing import Claim


def checked_command(command: str | Sequence[str | Path], home: Path) -> list[str]:
    """Its program and its script get whole paths, since it is started in another folder."""
    words = words_of(command) if isinstance(command, str) else [str(word) for word in command]
    if (place := script_among(words, home)) is not None:
        words[place] = str(home / words[place])
    # A server that pip installed beside us is found even if that venv is not activated.
    places = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    program = shutil.which(home / words[0] if os.sep in words[0] else words[0], path=places)
    if not program:
        raise InputError(f"Cannot start the MCP server: there is no program {words[0]!r}.")
    return [str(Path(program).absolute()), *words[1:]]


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError("`url` must be the server's streamable HTTP address: http://HOST:PORT/mcp")


def token_in(variable: str | None) -> str | None:
    if variable is None:
        return None
    token = os.environ.get(variable, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(
            "`token_variable` must name an environment variable that holds the server's token."
        )
    return token


class EpisodeServer:
    """Close it even if it did not start."""

    def __init__(self, timeout: float) -> None:
        self.folder: EpisodeFolder | None = None
        self.instructions, self._timeout = "", timeout
        self._claim: Claim | None = None
        self._cleanup = contextlib.ExitStack()
        self.close = weakref.finalize(self, self._cleanup.close)
        self.close.atexit = False  # The keeper sees to that, with no wait for a hung server.

    def make_folder(self, files: Mapping[str, str]) -> Path:
        self.folder = EpisodeFolder()
        self._cleanup.callback(self.folder.remove)
        self.folder.write(files)
        return self.folder.path

    def start(self, words: list[str], variables: Mapping[str, str]) -> None:
        from envharness.integrations.from_mcp.connection import over_stdio

        folder = self.folder
        assert folder
        words, variables = folder.real(words), folder.real(dict(variables))
        self._open(over_stdio(words, dict(variables), folder.path, folder.log), folder.log)

    def connect(self, url: str, token: str | None, *, is_shared: bool) -> None:
        from envharness.integrations.from_mcp.connection import over_http

        self._claim = Claim(url) if is_shared else None
        self._open(over_http(url, token), None)

    def _open(self, transport: Any, log: Path | None) -> None:
        from envharness.integrations.from_mcp.connection import Connection

        self._connection = Connection(transport, self._timeout, log)
        self._cleanup.callback(self._connection.close)
        self.instructions = self.shown(self._connection.shake_hands())

    def tools(self) -> dict[str, Tool]:
        return {each["name"]: tool_of(each) for each in self.shown(self._connection.list_tools())}

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result's text, and whether it is an error."""
        arguments = self.folder.real(arguments) if self.folder else arguments
        with self._claim.held() if self._claim else contextlib.nullcontext():
            result = self._connection.call_tool(name, arguments)
        return self.shown(text_of(result)), bool(result.get("isError"))

    def shown(self, data: Any) -> Any:
        return self.folder.shown(data) if self.folder else data
