"""One episode's MCP server: a port of its own on loopback, and a path that cannot be guessed."""

import asyncio
import contextlib
import hmac
import secrets
from collections.abc import AsyncIterator
from typing import Any

import uvicorn
from starlette.requests import ClientDisconnect, Request

from envharness.agents.mcp.endpoint import answer, refusal
from envharness.agents.mcp.tools import Toolbox
from envharness.core.serving import Guard, listening

HOST = "127.0.0.1"
_SECONDS_TO_KEEP_A_CONNECTION = 24 * 3600
"""A client may reuse one just as it is closed for being idle."""


@contextlib.asynccontextmanager
async def served(toolbox: Toolbox) -> AsyncIterator[str]:
    """Gives the URL. It serves on the running event loop."""
    path = f"/mcp/{secrets.token_hex(16)}"

    async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
        # A request that is under way as the episode ends is cancelled, which is no fault to log.
        with contextlib.suppress(ClientDisconnect, asyncio.CancelledError):
            if hmac.compare_digest(scope["path"].rstrip("/").encode(), path.encode()):
                response = await answer(toolbox, Request(scope, receive))
            else:
                response = refusal(404, "Use the URL in $ENVHARNESS_MCP_URL.")
            await response(scope, receive, send)

    config = uvicorn.Config(
        Guard(app, token=None),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_keep_alive=_SECONDS_TO_KEEP_A_CONNECTION,
    )
    config.load()
    # `Server.serve` would add up to 0.2 s to each episode, as it stops.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    with listening(HOST, 0) as listener:
        await server.startup([listener])
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}{path}"
        finally:
            for each in server.servers:
                each.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            for task in (tasks := list(server.server_state.tasks)):
                task.cancel()
            await asyncio.gather(asyncio.sleep(0), *tasks, return_exceptions=True)
