"""`McpEnv`: the tools of an MCP server, a list of tasks, and a check of each outcome."""

import importlib.util
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import MethodType
from typing import Any, Literal, Self

from envharness.core.config import as_list
from envharness.core.errors import EnvHarnessError, InputError, ToolError, missing_extra, unknown
from envharness.core.records import Action, Score, Tool
from envharness.core.tool_env.env import ToolEnv
from envharness.core.tool_env.state import as_json_data
from envharness.core.tool_env.tools import tools_of
from envharness.core.users import User
from envharness.integrations.from_mcp.server import (
    EpisodeServer,
    check_url,
    checked_command,
    token_in,
)
from envharness.integrations.from_mcp.tasks import McpTask, read_tasks

_INVALID_PARAMS = -32602


class _WithSolver(ToolEnv):
    """`ToolEnv` gives its solver to a class. An `McpEnv` borrows it, if its tasks allow."""

    def expected_calls(self, task: str) -> Sequence[Action | str]:
        raise NotImplementedError


class McpEnv(ToolEnv):
    """An MCP server as an env. Subclass it, and set `command` or `url`, and `task_list`.

    Those are attributes and not arguments, so that no stack file can choose what is started, or
    where a token goes. It needs the `mcp` extra. A relative path starts at your module's folder.

    Examples:
        >>> import envharness as eh
        >>> class Database(eh.McpEnv):
        ...     command = "mcp-server-sqlite --db-path shop.db"
        ...     task_list = [
        ...         {
        ...             "id": "table",
        ...             "goal": "Create a table named orders.",
        ...             "check": {"call": "list_tables", "contains": "orders"},
        ...         }
        ...     ]
        >>> with Database() as env:  # doctest: +SKIP
        ...     _ = env.reset()
        ...     _ = env.step('create_table(query="CREATE TABLE orders (id)")')
        ...     env.score().success
        True
    """

    command: str | Sequence[str | Path] | None = None
    """Starts a server on stdio. Each episode has its own, in a new folder shown as /workdir."""
    variables: Mapping[str, str] = {}
    """The command's environment, beyond PATH, HOME and a few such. Your keys are not passed on."""
    url: str | None = None
    """The streamable HTTP address of a server that is running. It needs `isolation`."""
    token_variable: str | None = None
    """The name of the environment variable whose value is sent to `url` as a bearer token."""
    isolation: Literal["session", "setup"] | None = None
    """What gives each episode at `url` a clean state: its new session, or its task's `setup`."""
    task_list: str | Path | Sequence[Mapping[str, Any]] = ()
    """The tasks, or a YAML, JSON or JSON Lines file of them."""
    hidden_tools: Collection[str] = ()
    """Tools that only set-up calls and checks may use."""
    timeout: float = 60.0
    """The seconds that the server has to start, and for each call."""
    refusal_codes: Collection[int] = (_INVALID_PARAMS,)
    """The JSON-RPC errors that refuse a call, as `isError` does. Any other is the env's error."""

    # The state is the server's, which cannot be copied.
    snapshot = restore = None  # type: ignore[assignment]
    # Whether there is a solver depends on the tasks, so `__init__` decides.
    solve: Any = None
    expectation: Any = None

    __home: Path
    __instructions = ""
    __tasks: dict[str, McpTask] | None = None
    __server: EpisodeServer | None = None

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        """Refuse this class itself, which any stack file could name."""
        if cls is McpEnv:
            raise InputError(
                "McpEnv takes no options, since a stack file must not choose a command. Subclass "
                "it in a module of your own, and set `command` or `url`, and `task_list`."
            )
        return super().__new__(cls, *args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Note the module's folder, which a worker that is sent the class could not find."""
        super().__init_subclass__(**kwargs)
        if "task_list" in vars(cls) or "command" in vars(cls) or McpEnv in cls.__bases__:
            file = getattr(sys.modules.get(cls.__module__), "__file__", None)
            cls.__home = Path(file).absolute().parent if file else Path.cwd()

    def __init__(self) -> None:
        if not importlib.util.find_spec("mcp"):
            raise missing_extra("An MCP server as an env", "mcp")
        self.__check_server()
        self.__words = checked_command(self.command, self.__home) if self.command else []
        self.__tasks = read_tasks(self.task_list, self.__home)
        for task in self.__tasks.values():
            self.__check_task(task)
        has_own_solver = type(self).expected_calls is not McpEnv.expected_calls
        if has_own_solver or all(task.expected is not None for task in self.__tasks.values()):
            for ability in ("solve", "expectation"):
                if getattr(self, ability) is None:
                    setattr(self, ability, MethodType(getattr(_WithSolver, ability), self))

    def __check_server(self) -> None:
        name = type(self).__name__
        if bool(self.command) == bool(self.url):
            raise InputError(f"{name} must set either `command` or `url`.")
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < 1e6:
            raise InputError(f"{name}.timeout must be a number of seconds above 0.")
        if not self.url:
            return
        check_url(self.url)
        token_in(self.token_variable)
        if self.isolation not in ("session", "setup"):
            raise InputError(
                f"{name} must say how an episode at its `url` gets a clean state. Set "
                'isolation = "session" if sessions share nothing that a tool changes, or "setup" '
                "if each task's setup calls reset the server. If neither is so, give a `command`."
            )

    def __check_task(self, task: McpTask) -> None:
        if not task.check and type(self).check is McpEnv.check:
            raise InputError(
                f"Nothing says who wins the task {task.id!r}. Give it a `check`, or write "
                f"{type(self).__name__}.check(self, task)."
            )
        if self.url and task.files:
            raise InputError(f"The task {task.id!r} has `files`, which need a `command`.")
        if self.url and self.isolation == "setup" and not task.setup:
            raise InputError(f"The task {task.id!r} needs `setup` calls that reset the server.")

    def prepare(self, task: McpTask, seed: int) -> None:
        """Override it to fill `self.folder` before the command starts, as with `git init`.

        Args:
            task: The task, whose `files` are already written.
            seed: The episode's seed.
        """

    def check(self, task: McpTask) -> Score | bool:
        """Override it to judge the outcome in Python. The task's own checks must hold too.

        It may be asked in mid-episode, so it must change nothing. A `ToolError` from `call` loses.

        Args:
            task: The task, with its `id`, `goal` and `data`.
        """
        return True

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Call any of the server's tools, a hidden one too. It is no step of the agent's.

        Args:
            tool: Its name.
            **arguments: Its arguments, as JSON data.

        Returns:
            The result, as text.

        Raises:
            ToolError: The server refused the call.
        """
        from envharness.integrations.from_mcp.connection import ServerError

        server = self.__live()
        if tool not in self.__tools:
            raise unknown("tool of the MCP server", tool, self.__tools)
        try:
            text, is_error = server.call(tool, as_json_data(arguments))
        except ServerError as error:
            if error.code not in self.refusal_codes:
                raise
            text, is_error = server.shown(error.reply), True
        if is_error:
            raise ToolError(text.removeprefix("Error: "))
        return text

    @property
    def folder(self) -> Path:
        """The episode's folder, in which `command` runs."""
        if not (folder := self.__live().folder):
            raise InputError("Only an McpEnv with a `command` has a folder.")
        return folder.path

    def tasks(self) -> list[str]:
        return list(self.__known())

    def task_type(self, task: str) -> str:
        return self.__known()[task].type if task in self.__known() else ""

    def start(self, task: str, seed: int) -> str | User:
        self.close()
        self.__task = self.__known()[task]
        self.__server = server = EpisodeServer(self.timeout)
        try:
            if self.url:
                token = token_in(self.token_variable)
                server.connect(self.url, token, is_shared=self.isolation == "setup")
            else:
                server.make_folder(self.__task.files)
                self.prepare(self.__task, seed)
                server.start(self.__words, self.variables)
            self.__set_up(server)
        except BaseException:
            self.close()
            raise
        if self.system_prompt in ("", self.__instructions):  # The class has none of its own.
            self.system_prompt = self.__instructions = server.instructions
        return self.__task.goal

    def __set_up(self, server: EpisodeServer) -> None:
        self.__tools = server.tools()
        for call in self.__task.setup:
            try:
                self.call(call.name, **call.args)
            except ToolError as error:
                raise EnvHarnessError(f"The set-up call {call.name} failed: {error}") from None
            self.__tools = server.tools()
        for name in as_list(self.hidden_tools):  # A misspelt one would be left on offer.
            if name not in self.__tools:
                raise unknown("tool in `hidden_tools`", name, self.__tools)

    def list_tools(self) -> list[Tool]:
        own = super().list_tools()
        left_out = {*as_list(self.hidden_tools), *(tool.name for tool in own)}
        listed = self.__tools.values() if self.__server else ()
        return [*(tool for tool in listed if tool.name not in left_out), *own]

    def call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        if name in tools_of(type(self)):
            return super().call_tool(name, arguments)
        result = self.call(name, **arguments)
        # A server's notice of a change may come later than its result, or never.
        self.__tools = self.__live().tools()
        return result

    def expected_calls(self, task: str) -> Sequence[Action | str]:
        return self.__known()[task].expected or []

    def score(self) -> Score:
        self.__live()
        last_message = "".join(self.agent_messages()[-1:])
        try:
            for check in self.__task.check:
                text = self.call(check.call.name, **check.call.args) if check.call else last_message
                if not check.holds_for(text):
                    return Score(success=False)
            return self.check(self.__task)  # type: ignore[return-value]  # ToolEnv takes a bool.
        except ToolError:  # As when the agent has deleted what was to be read.
            return Score(success=False)

    def close(self) -> None:
        server, self.__server = self.__server, None
        if server:
            server.close()

    def __known(self) -> dict[str, McpTask]:
        if self.__tasks is None:
            raise InputError(f"End {type(self).__name__}.__init__ with super().__init__().")
        return self.__tasks

    def __live(self) -> EpisodeServer:
        if self.__server is None:
            raise EnvHarnessError("No episode is running. Call reset() first.")
        return self.__server
