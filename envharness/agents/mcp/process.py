"""An agent that is a process. It is a program like any other, whose calls come in over MCP."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from envharness.agents.mcp.command import AgentCommand
from envharness.agents.mcp.listener import served
from envharness.agents.mcp.tools import EPISODE_OVER, Result, action_of, offered_tools, reply_text
from envharness.agents.mcp.variables import variables_for
from envharness.agents.programs import AgentEpisode, EpisodeOver, ProgramAgent
from envharness.agents.threads import Stop
from envharness.core.commands import KEPT_ERROR_BYTES, kept, quoted_stderr
from envharness.core.context import names_full_context
from envharness.core.errors import ContextFull, EnvHarnessError
from envharness.core.records import Step, Tool
from envharness.core.secrets import HIDDEN

T = TypeVar("T")

_MOST_LATE_CALLS = 10
"""A framework takes "the episode is over" for a tool's error, and goes on paying its model."""
_LINES_OF_THE_LAST_ERROR = 3


class AgentExited(EnvHarnessError):
    source = "agent"


class ProcessAgent(ProgramAgent):
    """It is also the `Toolbox` that its process is served."""

    def __init__(self, command: AgentCommand, seed: int, timeout: float) -> None:
        super().__init__(self._play, seed, command.name, timeout)
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._was_refused, self._late_calls = False, 0

    def note_step(self, step: Step) -> None:
        self._was_refused = step.refused

    def instructions(self) -> str:
        return self._episode.system_prompt

    def tools(self) -> list[Tool]:
        return offered_tools(self._episode.observation)

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        async with self._one_at_a_time:
            with contextlib.suppress(EpisodeOver, Stop):
                if not self._episode.is_over:
                    action = action_of(self._episode.observation, name, arguments)
                    seen = await _in_a_thread(lambda: self._episode.act(action))
                    return Result([reply_text(seen)], is_error=self._was_refused)
        self._late_calls += 1
        if self._late_calls > _MOST_LATE_CALLS and self._process:
            self._process.terminate()
        return EPISODE_OVER

    async def _play(self, episode: AgentEpisode) -> None:
        with tempfile.TemporaryDirectory(prefix="envharness-agent-") as folder:
            async with served(self) as url:
                variables = variables_for(episode, url, Path(folder))
                status, stderr = await self._run(variables, Path(folder))
        if status:
            raise self._error(status, stderr, secret_path=url.rpartition("/")[2])

    async def _run(self, variables: dict[str, str], folder: Path) -> tuple[int, bytes]:
        home, loop = self._command.folder, asyncio.get_running_loop()
        self._process = process = subprocess.Popen(
            kept(self._command.words, folder),
            env=variables,
            cwd=home if home.is_dir() else None,  # Another machine of a cluster may lack it.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for us to handle.
        )
        with process:
            assert process.stderr
            stderr = _Tail(process.stderr.fileno(), loop)
            try:
                status = await _in_a_thread(process.wait)
                stderr.read()
                return status, stderr.end
            finally:
                loop.remove_reader(process.stderr.fileno())
                process.terminate()

    def _error(self, status: int, stderr: bytes, secret_path: str) -> EnvHarnessError:
        for secret in [*self._command.secrets(), secret_path]:
            stderr = stderr.replace(os.fsencode(secret), HIDDEN.encode())
        quote = quoted_stderr(stderr)
        message = f"The agent {self._command.name} exited with status {status}. {quote}"
        last_error = "\n".join(quote.splitlines()[-_LINES_OF_THE_LAST_ERROR:])
        return ContextFull(message) if names_full_context(last_error) else AgentExited(message)


async def _in_a_thread(work: Callable[[], T]) -> T:
    """Python would wait for the threads of `asyncio.to_thread` as it exits, even after Ctrl-C."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def carry_out() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=carry_out, daemon=True).start()
    return await asyncio.wrap_future(done)


class _Tail:
    """Keeps a pipe from filling, and holds the end of what came through it."""

    def __init__(self, pipe: int, loop: asyncio.AbstractEventLoop) -> None:
        self.end, self._pipe, self._loop = b"", pipe, loop
        os.set_blocking(pipe, False)
        loop.add_reader(pipe, self.read)

    def read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._pipe, 1 << 20)):
                self._loop.remove_reader(self._pipe)
            self.end = (self.end + data)[-KEPT_ERROR_BYTES:]
