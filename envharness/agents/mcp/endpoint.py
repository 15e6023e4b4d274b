"""Answers one request of MCP's streamable HTTP for a `Toolbox`, through the SDK 1.x or 2.x.

The SDK keeps no state here, so a bare `tools/call` works with no handshake before it. Importing
this needs the `mcp` extra.
"""

import functools
import json
from importlib import metadata
from typing import Any

import mcp
from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from envharness.agents.mcp.tools import Result, Toolbox, encodable
from envharness.core.errors import EnvHarnessError, ToolError

_SDK: Any = mcp  # Its names differ from one version to the other.
_IS_SDK_1 = hasattr(Server, "call_tool")
_FIRST_WITHOUT_SESSIONS = "2026-07-28"
_EVENTS = "text/event-stream"
_JSON_HEADERS = {
    b"accept": b"application/json, text/event-stream",
    b"content-type": b"application/json",
}
_TOOLS_CHANGED = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})


async def answer(toolbox: Toolbox, request: Request) -> Response:
    """The reply is JSON. Only news that the tools have changed makes it a stream of events."""
    if request.method != "POST":
        return Response(status_code=405, headers={"Allow": "POST"})
    before = toolbox.tools()
    response = await _answer_of_sdk(_server_of(toolbox), request)
    is_news = response.status_code == 200 and toolbox.tools() != before
    # A client of the later protocol is told in each list that it must not keep that list.
    if is_news and _EVENTS in request.headers.get("accept", "") and has_sessions(request):
        messages = (_TOOLS_CHANGED, bytes(response.body).decode())
        events = "".join(f"event: message\ndata: {message}\n\n" for message in messages)
        return Response(events, media_type=_EVENTS)
    return response


def has_sessions(request: Request) -> bool:
    """Whether the client's version of the protocol does."""
    return request.headers.get("mcp-protocol-version", "") < _FIRST_WITHOUT_SESSIONS


def refusal(status: int, message: str, request_id: Any = None) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": request_id, "error": error}, status)


async def _answer_of_sdk(server: "_Server", request: Request) -> Response:
    # The SDK would refuse the headers that curl and urllib send by default.
    headers = [pair for pair in request.scope["headers"] if pair[0] not in _JSON_HEADERS]
    scope = {**request.scope, "headers": [*headers, *_JSON_HEADERS.items()]}
    unread = [{"type": "http.request", "body": await request.body()}]
    sent: list[Any] = []

    async def receive() -> Any:
        return unread.pop() if unread else await request.receive()

    async def send(message: Any) -> None:
        sent.append(message)

    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    if not sent:  # The client has hung up.
        return Response(status_code=400)
    body = b"".join(message.get("body", b"") for message in sent)
    return Response(body, sent[0]["status"], media_type="application/json" if body else None)


class _Server(Server[Any]):
    def create_initialization_options(self, *args: Any, **kwargs: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


@functools.cache
def _version() -> str:
    return metadata.version("envharness")


def _server_of(toolbox: Toolbox) -> _Server:
    about: dict[str, Any] = {
        "version": _version(),
        "instructions": encodable(toolbox.instructions()) or None,
    }

    async def list_tools(*_: Any) -> Any:
        return _listed(toolbox)

    async def call_tool(context: Any, params: Any) -> Any:
        return await _called(toolbox, params.name, params.arguments or {})

    if not _IS_SDK_1:
        handlers: dict[str, Any] = {"on_list_tools": list_tools, "on_call_tool": call_tool}
        return _Server("envharness", **about, **handlers)
    # Its decorators would check the arguments, and a bad call must reach the env.
    server: Any = _Server("envharness", **about)
    server.request_handlers[types.ListToolsRequest] = list_tools
    server.request_handlers[types.CallToolRequest] = lambda call: call_tool(None, call.params)
    return server  # type: ignore[no-any-return]


def _listed(toolbox: Toolbox) -> types.ListToolsResult:
    tools = [
        {
            "name": tool.name,
            "description": encodable(tool.description),
            "inputSchema": {"properties": {}, **tool.parameters, "type": "object"},
        }
        for tool in toolbox.tools()
    ]
    return types.ListToolsResult.model_validate({"tools": tools})


async def _called(toolbox: Toolbox, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    try:
        result = await toolbox.call(name, arguments)
    except ToolError as error:
        result = Result([f"Error: {error}"], is_error=True)
    except EnvHarnessError as error:
        fault = types.ErrorData(code=types.INTERNAL_ERROR, message=encodable(str(error)))
        raise (
            _SDK.McpError(fault) if _IS_SDK_1 else _SDK.MCPError(fault.code, fault.message)
        ) from None
    content = [{"type": "text", "text": encodable(text)} for text in result.texts]
    return types.CallToolResult.model_validate({"content": content, "isError": result.is_error})
