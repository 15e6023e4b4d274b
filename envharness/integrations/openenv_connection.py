"""OpenEnv's protocol, from the client's side.

OpenEnv's own client opens a new session when its socket has closed, so that a step would land in
another world unnoticed. It also takes seconds to import, in every worker.
"""

import contextlib
import json
import os
from typing import Any
from urllib.parse import urlsplit

from envharness.core.errors import EnvHarnessError, InputError, describe, missing_extra
from envharness.core.serving import is_loopback
from envharness.core.text import shortened
from envharness.integrations.access import TOKEN_VARIABLE, URL_VARIABLE, token_from_environment

MAX_REPLY_BYTES = 64 << 20


class RemoteError(EnvHarnessError):
    """The server failed, or went away."""

    source = "env"


class InvalidMessage(RemoteError):
    """The server's schema refused what was sent, so its env saw none of it."""


class Connection:
    """One session, opened by the first `reset`."""

    def __init__(self, url: str | None, timeout: float) -> None:
        try:
            import httpx  # noqa: F401
            import websockets  # noqa: F401
        except ImportError:
            raise missing_extra("A remote OpenEnv env", "openenv") from None
        own_url = os.environ.get(URL_VARIABLE, "").strip()
        self.url, self._timeout = _base_url(url or own_url), timeout
        # A stack file can name any server, and must not be able to have the token sent there.
        token = token_from_environment()
        is_own = token and own_url and _base_url(own_url) == self.url
        self._headers = {"Authorization": f"Bearer {token}"} if is_own else {}
        self._is_local = is_loopback(urlsplit(self.url).hostname)
        self._socket: Any = None

    def fetch(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """An HTTP route's JSON, or None if the server does not offer it."""
        import httpx

        try:
            reply = httpx.request(
                "GET" if body is None else "POST",
                self.url + path,
                json=body,
                headers=self._headers,
                timeout=self._timeout,
                trust_env=not self._is_local,
                verify=self.url.startswith("https"),  # Loading certificates takes 20 ms.
            )
        except httpx.HTTPError as error:
            raise RemoteError(
                f"Cannot reach {self.url}: {describe(error)}. Start the server, or correct the url."
            ) from None
        if reply.status_code in (401, 403):
            raise InputError(
                f"{self.url} wants a token. Set {TOKEN_VARIABLE} to it, and {URL_VARIABLE} to "
                f"{self.url}: the token is sent nowhere else."
            )
        try:
            return reply.json() if reply.is_success else None
        except ValueError:
            return None

    def reset(self, options: dict[str, Any]) -> dict[str, Any]:
        from websockets.protocol import State

        if self._socket and self._socket.protocol.state is not State.OPEN:
            self.close()
        return self._exchange("reset", options, may_open=True)

    def step(self, action: dict[str, Any]) -> dict[str, Any]:
        return self._exchange("step", action, may_open=False)

    def _exchange(self, kind: str, data: dict[str, Any], may_open: bool) -> dict[str, Any]:
        from websockets.exceptions import ConnectionClosed, WebSocketException

        if self._socket is None and not may_open:
            raise RemoteError(f"No session is open on {self.url}. Call reset() first.")
        try:
            self._socket = self._socket or self._open()
            with contextlib.suppress(ConnectionClosed):  # A full server says why, and hangs up.
                self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = json.loads(self._socket.recv(self._timeout))
            if not isinstance(reply, dict) or not isinstance(reply.get("data"), dict):
                raise ValueError("the reply is not an OpenEnv message")
        except (OSError, ValueError, WebSocketException) as error:
            self.close()
            raise RemoteError(f"The session on {self.url} failed: {describe(error)}") from None
        answer: dict[str, Any] = reply["data"]
        if reply.get("type") != "error":
            return answer
        if answer.get("code") == "VALIDATION_ERROR":
            problems = (
                f"{'.'.join(map(str, p.get('loc', [])))}: {p.get('msg')}"
                for p in answer.get("errors", [])
            )
            raise InvalidMessage(shortened("; ".join(problems) or str(answer.get("message")), 1000))
        if answer.get("code") != "EXECUTION_ERROR":
            self.close()
        raise RemoteError(f"{self.url} answered: {shortened(str(answer.get('message')), 1000)}")

    def _open(self) -> Any:
        from websockets.sync.client import connect

        opening = connect(
            f"ws{self.url.removeprefix('http')}/ws",
            additional_headers=self._headers,
            proxy=None if self._is_local else True,
            open_timeout=self._timeout,
            ping_timeout=None,  # A server that is busy with a step may not answer pings.
            close_timeout=1,
            max_size=MAX_REPLY_BYTES,
        )
        return opening.__enter__()

    def close(self) -> None:
        from websockets.exceptions import WebSocketException

        socket, self._socket = self._socket, None
        if socket:
            # The server hangs up once it has freed the session, so the next one finds room.
            with contextlib.suppress(OSError, WebSocketException):
                socket.send('{"type": "close"}')
                socket.recv(1)
            socket.close()


def _base_url(url: object) -> str:
    try:
        parts = urlsplit(str(url).strip().rstrip("/"))
        is_valid = (
            parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and parts.port != 0
        )
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"Name the OpenEnv server with --option url=http://HOST:PORT, or ${URL_VARIABLE}."
        )
    if "@" in parts.netloc or parts.query:
        raise InputError(
            f"The url is saved in stacks and runs. Put its secret in ${TOKEN_VARIABLE}."
        )
    return f"{parts.scheme.replace('ws', 'http')}://{parts.netloc}{parts.path.removesuffix('/ws')}"
