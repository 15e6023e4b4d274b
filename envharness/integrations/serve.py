"""`envrigger serve`: stacks behind OpenEnv's own server, or an MCP server."""

import threading
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr

from envharness.core.config import Count, Flag, PythonOnly, command
from envharness.core.errors import EnvHarnessError, InputError, missing_extra
from envharness.core.records import Record
from envharness.core.serving import MAX_REQUEST_BYTES, Guard, is_loopback, listening
from envharness.integrations import access
from envharness.integrations.stack_set import StacksOption, check_starts, stack_specs
from envharness.layers.stack_set import TaskTable, task_table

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


class ServeConfig(StacksOption):
    main_fields = ("mcp", "host", "port", "max_sessions")

    mcp: bool = False
    """Speak MCP, over streamable HTTP, in place of OpenEnv."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token, in $ENVHARNESS_OPENENV_TOKEN or,
    with --mcp, $ENVHARNESS_MCP_TOKEN."""
    port: int = Field(default=8000, ge=0, le=65535)
    """The port to listen on. 0 takes any free one."""
    max_sessions: Count = 64
    """How many clients may play at once."""
    idle_timeout: Annotated[float, Flag(metavar="SECONDS")] = Field(default=1800, gt=0)
    """With --mcp, how long a client may be silent before its episode is dropped."""
    token: Annotated[str | None, PythonOnly] = Field(default=None, repr=False)
    """What clients must present. By default, the token in the environment."""


@command(ServeConfig)
def serve(config: ServeConfig) -> Server:
    """Serve stacks to OpenEnv clients, or to MCP clients. Each plays a copy of its own.

    It needs the `openenv` extra, or the `mcp` one. In a shell it serves until it is interrupted.

    Returns:
        The server, once it listens. It serves from a thread, until it is closed.

    Examples:
        >>> import envharness as eh
        >>> with eh.serve(eh.make("migration"), port=0) as server:  # doctest: +SKIP
        ...     print(server.url)
        http://127.0.0.1:40123
    """
    host, max_sessions = config.host, config.max_sessions
    token = _checked_token(config)
    specs = stack_specs(config.stacks)
    check_starts(specs)
    table = task_table(specs)
    with listening(host, config.port) as listener:
        app = _app(config, table)
        import uvicorn  # Either extra brings it.

        server_config = uvicorn.Config(
            Guard(app, token),
            log_config=None,
            access_log=False,
            ws_max_size=MAX_REQUEST_BYTES,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        server = Server(
            url=f"{address}/mcp" if config.mcp else address,
            tasks=len(table),
            max_sessions=max_sessions,
            needs_token=bool(token),
        )
        server._uvicorn = uvicorn.Server(server_config)
        server._thread = threading.Thread(
            target=server._uvicorn.run, args=([listener.dup()],), daemon=True
        )
    server._thread.start()
    while not server._uvicorn.started:
        server._thread.join(0.01)
        if not server._thread.is_alive():
            raise EnvHarnessError("The server stopped as it started.")
    return server


def _app(config: ServeConfig, table: TaskTable) -> Any:
    try:
        if config.mcp:
            from envharness.integrations.to_mcp.app import McpApp

            return McpApp(table, config.max_sessions, config.idle_timeout)
        from envharness.integrations.to_openenv import openenv_app

        return openenv_app(table, config.max_sessions)
    except ImportError:
        raise missing_extra("Serving a stack", "mcp" if config.mcp else "openenv") from None


def _checked_token(config: ServeConfig) -> str | None:
    variable = access.MCP_TOKEN_VARIABLE if config.mcp else access.TOKEN_VARIABLE
    # Whoever has set the OpenEnv server's token does not expect `serve` to be open to all.
    host = config.host
    token = (
        config.token or access.token_from_environment(variable) or access.token_from_environment()
    )
    make_one = f"export {variable}=$(openssl rand -hex 32)"
    if not token and not is_loopback(host):
        raise InputError(f"Listening on {host!r}, beyond loopback, needs a token: {make_one}")
    if token and (len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable())):
        raise InputError(f"A token is at least {MIN_TOKEN_LENGTH} ASCII characters: {make_one}")
    return token
