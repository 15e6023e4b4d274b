"""Who may talk to a served env, and where it listens."""

import hmac
import ipaddress
import socket
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from envharness.core.errors import InputError

MAX_REQUEST_BYTES = 1 << 20


def is_loopback(host: str | None) -> bool:
    """Names are not looked up, since what they resolve to can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    """ASGI middleware. It asks for the token if there is one, and otherwise for a local caller."""

    def __init__(self, app: Callable[..., Awaitable[None]], token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or not (refusal := self._refusal(scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})  # The client sees HTTP 403.
        else:
            status, message = refusal
            headers = [(b"content-type", b"text/plain")]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": message.encode()})

    def _refusal(self, scope: dict[str, Any]) -> tuple[int, str] | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if self._token:
            given, wanted = headers.get(b"authorization", b""), f"Bearer {self._token}".encode()
            if scope["path"] != "/health" and not hmac.compare_digest(given, wanted):
                return 401, "Send the server's token, as `Authorization: Bearer TOKEN`."
        # Any web page can make a browser call loopback, but it cannot hide its own name.
        elif not _is_local(b"//" + headers.get(b"host", b"")) or not _is_local(
            headers.get(b"origin", b"//localhost")
        ):
            return 403, "With no token, this server answers only callers on its own machine."
        length = headers.get(b"content-length", b"0")
        if b"transfer-encoding" in headers or int(length) > MAX_REQUEST_BYTES:
            return 413, f"A request must state its length, of at most {MAX_REQUEST_BYTES:,} bytes."
        return None


def _is_local(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode("latin-1")).hostname)
    except ValueError:
        return False


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
