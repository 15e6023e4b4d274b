"""`envrigger serve`: stacks behind OpenEnv's own server."""

import socket
import threading
from typing import Any, Self

from pydantic import PrivateAttr

from envharness.core.errors import EnvHarnessError, InputError, missing_extra
from envharness.core.records import Record
from envharness.integrations import access
from envharness.integrations.stack_set import Stacks, check_starts, stack_specs, task_table

MIN_TOKEN_LENGTH = 16
_SECONDS_TO_FINISH = 5


class Server(Record):
    """It serves from a thread until `close`, or the end of a `with`."""

    url: str
    tasks: int
    max_sessions: int
    needs_token: bool
    _uvicorn: Any = PrivateAttr()
    _thread: threading.Thread = PrivateAttr()

    def wait(self) -> None:
        self._thread.join()

    def close(self) -> None:
        self._uvicorn.should_exit = True
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def serve(
    stacks: Stacks,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_sessions: int = 64,
    token: str | None = None,
) -> Server:
    """Serve a stack, or a file or folder of them, and return once it listens. Port 0 takes any.

    Each connection plays a copy of its own. Any host but loopback needs a `token`, which defaults
    to $ENVHARNESS_OPENENV_TOKEN.
    """
    token = token or access.token_from_environment()
    _check_settings(host, port, max_sessions, token)
    specs = stack_specs(stacks)
    check_starts(specs)
    table = task_table(specs)
    with _listening(host, port) as listener:
        try:
            import uvicorn

            from envharness.integrations.to_openenv import openenv_app
        except ImportError:
            raise missing_extra("Serving a stack", "openenv") from None
        config = uvicorn.Config(
            access.Guard(openenv_app(table, max_sessions), token),
            log_config=None,
            access_log=False,
            ws_max_size=access.MAX_REQUEST_BYTES,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        server = Server(
            url=f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}",
            tasks=len(table),
            max_sessions=max_sessions,
            needs_token=bool(token),
        )
        server._uvicorn = uvicorn.Server(config)
        server._thread = threading.Thread(
            target=server._uvicorn.run, args=([listener.dup()],), daemon=True
        )
    server._thread.start()
    while not server._uvicorn.started:
        server._thread.join(0.01)
        if not server._thread.is_alive():
            raise EnvHarnessError("The server stopped as it started.")
    return server


def _check_settings(host: str, port: int, max_sessions: int, token: str | None) -> None:
    make_one = f"export {access.TOKEN_VARIABLE}=$(openssl rand -hex 32)"
    if not token and not access.is_loopback(host):
        raise InputError(f"Listening on {host!r}, beyond loopback, needs a token: {make_one}")
    if token and (len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable())):
        raise InputError(f"A token is at least {MIN_TOKEN_LENGTH} ASCII characters: {make_one}")
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    if max_sessions < 1:
        raise InputError(f"--max-sessions must be at least 1, not {max_sessions}.")


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
