"""The tools with which a client that only lists and calls tools runs its own episodes."""

import json
from typing import Any

from envharness.agents.mcp.tools import Result
from envharness.core.errors import InputError, ToolError, unknown
from envharness.core.records import Tool
from envharness.integrations.to_mcp.game import Game, checked_choice
from envharness.layers.stack_set import TaskTable

TASKS_IN_A_PAGE = 100


def _tool(name: str, description: str, **properties: str) -> Tool:
    schemas = {argument: {"type": kind} for argument, kind in properties.items()}
    return Tool(
        name=name, description=description, parameters={"type": "object", "properties": schemas}
    )


# The prefix keeps them apart from an env's own, such as a to-do list's `list_tasks`.
TASKS = _tool("envharness_tasks", "List the ids of the tasks, from an offset.", offset="integer")
START = _tool(
    "envharness_start",
    "Start a new episode, and read its task. By default it is the first task, with seed 0.",
    task="string",
    seed="integer",
)
FIXED_START = _tool(START.name, "Read your task. Call this first.")
FINISH = _tool(
    "envharness_finish",
    "End the episode, and learn its verdict. If the task asks for an answer, give it here.",
    answer="string",
)
_HOW_TO_PLAY = (
    f"Call {START.name} to read your task. Carry it out with the other tools, and then call "
    f"{FINISH.name}."
)


class Session:
    """A `Toolbox`. Its game has started already, so that the env's tools are in the first list."""

    def __init__(self, game: Game, table: TaskTable, *, is_fixed: bool) -> None:
        self._game, self._table, self._is_fixed = game, table, is_fixed
        self._own = [FIXED_START, FINISH] if is_fixed else [TASKS, START, FINISH]

    def instructions(self) -> str:
        return f"{self._game.instructions()}\n\n{_HOW_TO_PLAY}".strip()

    def tools(self) -> list[Tool]:
        return [*self._own, *self._game.tools()]

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        if (own := next((tool for tool in self._own if tool.name == name), None)) is None:
            return await self._play(name, arguments)
        given = {key: value for key, value in arguments.items() if value is not None}
        handlers: dict[str, Any] = {
            TASKS.name: self._tasks,
            START.name: self._start,
            FINISH.name: self._finish,
        }
        try:
            for key in given.keys() - own.parameters["properties"].keys():
                raise unknown("argument", key[:60], own.parameters["properties"])
            result: Result = await handlers[name](**given)
        except InputError as error:
            raise ToolError(str(error)) from None
        return result

    async def _play(self, name: str, arguments: dict[str, Any]) -> Result:
        was_over = self._game.is_over
        result = await self._game.call(name, arguments)
        if was_over or not self._game.is_over:
            return result
        notice = f"The episode is over. {FINISH.name} gives its verdict."
        return result._replace(texts=[*result.texts, notice])

    async def _tasks(self, offset: object = 0) -> Result:
        if type(offset) is not int or offset < 0:
            raise InputError("`offset` must be a whole number, 0 or more.")
        page = list(self._table)[offset : offset + TASKS_IN_A_PAGE]
        return Result([json.dumps({"tasks": page, "total": len(self._table)}, ensure_ascii=False)])

    async def _start(self, task: object = None, seed: object = None) -> Result:
        game = self._game
        if not self._is_fixed:
            choice = checked_choice(self._table, task, seed)
            if choice != (game.task, game.seed) or game.steps or game.is_over:
                await game.start(*choice)
        # Many clients never show a server's instructions to their model.
        return Result([text for text in (game.instructions(), game.goal) if text])

    async def _finish(self, answer: object = None) -> Result:
        if not isinstance(answer, str | None):
            raise InputError("`answer` must be a string.")
        ends_a_task = self._game.seen.on_message == "end"
        if answer or ends_a_task:
            goes_on = await self._game.say_last(answer or "")
            if goes_on and ends_a_task:  # A Link's next task begins, or Rules blocked the message.
                return goes_on
        return Result([json.dumps(await self._game.finish(), ensure_ascii=False)])
