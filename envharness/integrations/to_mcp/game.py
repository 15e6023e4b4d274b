"""One client's copy of the stacks, played through the episode loop in a thread of its own."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from envharness.agents.mcp.tools import EPISODE_OVER, Result, action_of, offered_tools, reply_text
from envharness.agents.prompting import opening_text
from envharness.core.errors import AgentStopped, EnvHarnessError, InputError, describe, unknown
from envharness.core.masking.mask import masked
from envharness.core.records import Action, Episode, Observation, Step, Tool
from envharness.layers.stack_set import StackSet, TaskTable
from envharness.rollouts.loop import EpisodeLoop, episode_loop

T = TypeVar("T")


def checked_choice(table: TaskTable, task: object, seed: object) -> tuple[str, int]:
    """A client's task and seed. By default they are the first task, and 0."""
    task = next(iter(table)) if task is None else task
    seed = 0 if seed is None else seed
    if not isinstance(task, str):
        raise InputError("`task` must be a task's id, as a string.")
    if task not in table:
        raise unknown("task", task[:200], table)
    if type(seed) is not int or seed < 0:
        raise InputError("`seed` must be a whole number, 0 or more.")
    return task, seed


class Game:
    """It is a `Toolbox` of the env's own tools. A fault raises `EnvHarnessError`, and ends it."""

    def __init__(self, table: TaskTable) -> None:
        self.task, self.seed, self.goal, self.steps = "", 0, "", 0
        self.seen = Observation(text="")
        self._stacks, self._thread = StackSet(table), ThreadPoolExecutor(1, "mcp game")
        self._loop: EpisodeLoop | None = None
        self._played: Episode | None = None
        self._fault: str | None = None
        self._was_refused = False

    @property
    def is_over(self) -> bool:
        return self._loop is None

    def instructions(self) -> str:
        return self.seen.system_prompt

    def tools(self) -> list[Tool]:
        return offered_tools(self.seen)

    async def start(self, task: str, seed: int) -> None:
        await self._in_thread(self._start, task, seed)

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        return await self._in_thread(self._call, name, arguments)

    async def say_last(self, answer: str) -> Result | None:
        """Where the env takes messages. Gives the reply, if the episode goes on after it."""
        return await self._in_thread(self._say_last, answer)

    async def finish(self) -> dict[str, Any]:
        """Ends the episode, and gives all that a client may know of its verdict."""
        return await self._in_thread(self._finish)

    def close(self) -> Future[None]:
        """Done once the step under way, if any, has returned."""
        closed = self._thread.submit(self._close)
        self._thread.shutdown(wait=False)
        return closed

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            begun = self._thread.submit(work, *arguments)
        except RuntimeError:
            raise EnvHarnessError("The session has been closed.") from None
        return await asyncio.wrap_future(begun)

    def _start(self, task: str, seed: int) -> None:
        self.task, self.seed, self.steps, self._played, self._fault = task, seed, 0, None, None
        self._loop = episode_loop(self._stacks, task, seed, self._note_step)
        self._advance(next)
        self.goal = reply_text(self.seen, opening_text(self.seen))

    def _note_step(self, step: Step) -> None:
        self.seen, self._was_refused = step.observation, step.refused
        self.steps += 1

    def _call(self, name: str, arguments: dict[str, Any]) -> Result:
        self._raise_any_fault()
        return EPISODE_OVER if self.is_over else self._play(action_of(self.seen, name, arguments))

    def _say_last(self, answer: str) -> Result | None:
        if self.is_over or not self.seen.on_message:
            return None
        result = self._play(Action.say(answer))
        return None if self.is_over else result

    def _play(self, action: Action) -> Result:
        self._advance(lambda loop: loop.send(action))
        return Result([reply_text(self.seen)], is_error=self._was_refused)

    def _finish(self) -> dict[str, Any]:
        while not self.is_over:
            self._advance(lambda loop: loop.throw(AgentStopped()))
        self._raise_any_fault()
        assert self._played and self._played.score
        return {
            "task": self.task,
            "seed": self.seed,
            **self._played.score.model_dump(),
            "steps": self.steps,
            "ending": self._played.ending,
        }

    def _advance(self, move: Callable[[EpisodeLoop], Observation]) -> None:
        assert self._loop
        try:
            self.seen = move(self._loop)
        except StopIteration as finished:
            played: Episode = finished.value
            self._loop, self._played = None, played
            self._fault = played.error.message if played.error else None
        except Exception as error:
            self._loop, self._fault = None, describe(error)
        self._raise_any_fault()

    def _raise_any_fault(self) -> None:
        if self._fault is not None:
            raise EnvHarnessError(f"The env failed, so there is no verdict: {masked(self._fault)}")

    def _close(self) -> None:
        self._loop = None
        with contextlib.suppress(Exception):  # Its client has gone, and the others play on.
            self._stacks.close()
