"""An episode as a client sees it: the tools on offer, the action that a call is, and its result."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from envharness.agents.prompting import observation_text
from envharness.core.errors import ToolError
from envharness.core.records import MESSAGE, Action, Observation, Tool


class Result(NamedTuple):
    texts: Sequence[str]
    is_error: bool = False


EPISODE_OVER = Result(["The episode is over."], is_error=True)


class Toolbox(Protocol):
    """What an MCP endpoint serves."""

    def instructions(self) -> str: ...

    def tools(self) -> list[Tool]: ...

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        """A `ToolError` refuses the call. An `EnvHarnessError` is the server's own fault."""


def _taking_text(name: str, argument: str, description: str) -> Tool:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}}
    return Tool(name=name, description=description, parameters=schema | {"required": [argument]})


STEP = _taking_text("step", "command", "Give one command, and read what happens.")
RESPOND = _taking_text(MESSAGE, "text", "Send a message to the user, and read their reply.")


def offered_tools(seen: Observation) -> list[Tool]:
    tools = [*seen.tools, STEP] if _takes_commands(seen) else [*seen.tools]
    if seen.on_message == "reply" and not _has_tool(seen, MESSAGE):
        tools.append(RESPOND)
    return tools


def action_of(seen: Observation, name: str, arguments: dict[str, Any]) -> Action:
    """A call of an unknown tool goes to a tool env, which refuses it, so that it is on record."""
    if name == STEP.name and _takes_commands(seen):
        return Action(text=_sole_text(STEP, arguments))
    if name == MESSAGE and not _has_tool(seen, MESSAGE):
        if not seen.on_message:  # No step is spent, so an agent may send its last words to any env.
            raise ToolError("there is nobody to read a message.")
        return Action.say(_sole_text(RESPOND, arguments))
    if not seen.tools or not name:
        names = ", ".join(tool.name for tool in offered_tools(seen))
        raise ToolError(f"there is no tool {name!r:.60}. The tools are: {names}.")
    return Action(name=name, args=arguments)


def reply_text(seen: Observation, text: str | None = None) -> str:
    """A command env's has its data and commands too. `text` stands in for the observation's."""
    seen = seen if text is None else seen.model_copy(update={"text": text})
    has_more = _takes_commands(seen) and (seen.commands or seen.data)
    return observation_text(seen) if has_more else seen.text


def encodable(text: str) -> str:
    """UTF-8 cannot hold a lone surrogate."""
    return text.encode(errors="replace").decode()


def _takes_commands(seen: Observation) -> bool:
    has_no_other_way = not seen.tools and seen.on_message != "reply"
    return (seen.commands is not None or has_no_other_way) and not _has_tool(seen, STEP.name)


def _has_tool(seen: Observation, name: str) -> bool:
    return any(tool.name == name for tool in seen.tools)


def _sole_text(tool: Tool, arguments: dict[str, Any]) -> str:
    [argument] = tool.parameters["required"]
    if not isinstance(text := arguments.get(argument), str):
        raise ToolError(f"{tool.name} takes `{argument}`, which is a string.")
    return text
