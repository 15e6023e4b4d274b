"""One session with an MCP server, for code that is not async. Importing this needs the extra.

Results are read as the protocol's own JSON, which is the same in the SDK's 1.x and 2.x.
"""

import asyncio
import contextlib
import importlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import mcp
from mcp import types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from envharness.core.commands import KEPT_ERROR_BYTES, kept, quoted_stderr
from envharness.core.errors import EnvHarnessError, describe
from envharness.core.masking.mask import excerpt
from envharness.core.serving import is_loopback

Transport = AbstractAsyncContextManager[Any]

_IS_SDK_1 = hasattr(mcp, "McpError")
_RpcError: Any = getattr(mcp, "McpError" if _IS_SDK_1 else "MCPError")
_UNSUPPORTED_PROTOCOL_VERSION = -32022
_MOST_PAGES = 1000
_SECONDS_TO_CLOSE = 10.0


class ServerError(EnvHarnessError):
    """The server failed, hung or went away."""

    source = "env"

    def __init__(self, message: str, code: int | None = None, reply: str = "") -> None:
        super().__init__(message)
        self.code, self.reply = code, reply
        """Of the JSON-RPC error, if it answered with one."""


@contextlib.asynccontextmanager
async def over_stdio(
    words: list[str], variables: dict[str, str], folder: Path, log: Path
) -> AsyncIterator[Any]:
    """Beside `variables`, the SDK passes on only a few harmless ones, such as PATH."""
    program, *arguments = kept(words, log.parent)
    server = StdioServerParameters(command=program, args=arguments, env=variables, cwd=folder)
    with log.open("w") as stderr:
        async with stdio_client(server, errlog=stderr) as streams:
            yield streams


@contextlib.asynccontextmanager
async def over_http(url: str, token: str | None) -> AsyncIterator[Any]:
    async def raise_for_refusal(response: Any) -> None:
        # The SDK 2.x would report these without their status.
        if response.status_code in (401, 403) and response.request.method == "POST":
            raise PermissionError(f"HTTP {response.status_code}. Check `token_variable`")

    http = importlib.import_module("httpx" if _IS_SDK_1 else "httpx2")
    client = http.AsyncClient(
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=None,  # The connection has its own.
        trust_env=not is_loopback(urlsplit(url).hostname),
        verify=urlsplit(url).scheme == "https",  # Loading certificates takes 20 ms.
        event_hooks={"response": [raise_for_refusal]},
    )
    async with client, streamable_http_client(url, http_client=client) as streams:
        yield streams


class Connection:
    """The session lives on an event loop in a thread. Any failure is a `ServerError`."""

    def __init__(self, transport: Transport, timeout: float, log: Path | None = None) -> None:
        self._timeout, self._log = timeout, log
        self._opened: Future[None] = Future()
        self._ended: Future[None] = Future()
        threading.Thread(target=self._run, args=(transport,), name="mcp env", daemon=True).start()
        self._result_of(self._opened, "start")

    def shake_hands(self) -> str:
        """Gives the server's instructions."""
        try:
            greeting = self._ask("start", self._session.initialize)
        except ServerError as error:
            if _IS_SDK_1 or error.code != _UNSUPPORTED_PROTOCOL_VERSION:
                raise
            greeting = self._ask("start", self._session.discover)  # It has no handshake.
        return str(greeting.get("instructions") or "")

    def list_tools(self) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        cursor: str | None = None
        for _ in range(_MOST_PAGES):
            params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
            page = self._ask("list its tools", self._session.list_tools, params=params)
            tools += page["tools"]
            if not (cursor := page.get("nextCursor")):
                return tools
        raise ServerError(f"The MCP server's list of tools had no end after {_MOST_PAGES} pages.")

    def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._ask(f"run {name}", self._session.call_tool, name, arguments)

    def close(self) -> None:
        """The SDK closes a process's input, and stops it if it has not left after 2 s."""
        if self._opened.done():
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._must_close.set)
            if wait([self._ended], _SECONDS_TO_CLOSE).not_done:
                self._loop.call_soon_threadsafe(self._task.cancel)

    def _run(self, transport: Transport) -> None:
        try:
            asyncio.run(self._hold(transport))
            raise ConnectionError("The session has ended")
        except BaseException as error:
            self._ended.set_exception(error)

    async def _hold(self, transport: Transport) -> None:
        self._loop, self._must_close = asyncio.get_running_loop(), asyncio.Event()
        self._task: Any = asyncio.current_task()
        async with transport as streams, mcp.ClientSession(streams[0], streams[1]) as session:
            self._session: Any = session
            self._opened.set_result(None)
            await self._must_close.wait()

    def _ask(
        self, what: str, request: Callable[..., Awaitable[Any]], *args: Any, **keywords: Any
    ) -> dict[str, Any]:
        async def asked() -> Any:
            return await request(*args, **keywords)

        asking, answer = asked(), self._ended
        try:
            answer = asyncio.run_coroutine_threadsafe(asking, self._loop)
        except RuntimeError:  # The loop has closed.
            asking.close()
        result = self._result_of(answer, what)
        return dict(result.model_dump(mode="json", by_alias=True, exclude_none=True))

    def _result_of(self, answer: Future[Any], what: str) -> Any:
        failed = f"The MCP server did not {what}"
        if not wait([answer, self._ended], self._timeout, FIRST_COMPLETED).done:
            raise ServerError(
                f"{failed} within its `timeout` of {self._timeout:g} s.{self._said()}"
            )
        error = (answer if answer.done() and not answer.cancelled() else self._ended).exception()
        if error is None:
            return answer.result()
        if isinstance(error, _RpcError) and error.error.code == types.CONNECTION_CLOSED:
            error = error.__cause__ or self._cause_of_end() or error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, _RpcError):
            code, reply = error.error.code, error.error.message
            cause = f"{excerpt(reply, 1000).rstrip('.')} (error {code})"
            raise ServerError(f"{failed}: {cause}.{self._said()}", code, reply)
        cause = excerpt(describe(error), 1000).rstrip(".: ")
        raise ServerError(f"{failed}: {cause}.{self._said()}")

    def _cause_of_end(self) -> BaseException | None:
        """A transport that fails tells the call only that it has closed."""
        is_http = self._log is None
        return self._ended.exception() if is_http and wait([self._ended], 1).done else None

    def _said(self) -> str:
        if not self._log or not self._log.exists():
            return ""
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - KEPT_ERROR_BYTES))
            return f" {quoted_stderr(file.read(KEPT_ERROR_BYTES))}"
